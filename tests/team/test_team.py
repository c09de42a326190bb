"""Three machines, played by three folders, share nothing but the servers and the pipeline's folder."""

import json
import os
import subprocess
import sys

import httpx
import psycopg
import transformers

import tiny
from project import SCRIPTED, Project, set_level
from waiting import wait_for

LOAD = "import mlflow; print(mlflow.transformers.load_model('models:/test@champion').model.model.norm.weight[0].item())"


def test_one_machine_schedules_another_trains_and_a_third_reads(team, tmp_path, model_folder):
    laptop, trainer, reader = (Project(tmp_path / name, model_folder(), dict(team.environment)) for name in "abc")
    for machine in (laptop, trainer, reader):
        machine.folder.mkdir()
    first = laptop.run(SCRIPTED | {"stages": [set_level("first", 40)], "release": {}})

    tiny.write_rows(laptop.folder / "week.jsonl", [{"prompt": "new", "level": 70}])
    stages = [set_level("bad", 5, on_failure="continue"), {"uses": "level_from_data", "data": "week"}]
    laptop.write(
        SCRIPTED | {"model": "models:/test@champion", "data": {"week": "week.jsonl"}, "stages": stages, "release": {}}
    )
    laptop.command("schedule", "pipeline.yaml", "--every", "7d", "--pool", "gpus")
    trainer.environment |= {"PAWL_HOME": "workspace", "PREFECT_WORKER_QUERY_SECONDS": "1"}
    with trainer.serve("worker", "--pool", "gpus") as worker:
        try:
            asked = [
                json.loads(laptop.command("schedule", "trigger", "test", "--json"))["flow_run_id"] for _ in range(2)
            ]

            def ended():
                runs = [httpx.get(f"{team.prefect.url}/flow_runs/{each}").json() for each in asked]
                return all(run["end_time"] for run in runs) and sorted(runs, key=lambda run: run["end_time"])

            earlier, later = wait_for(ended, 400)
        finally:
            worker.terminate()
    assert (earlier["state_type"], earlier["end_time"] < later["start_time"]) == ("COMPLETED", True)
    assert "Nothing has changed" in later["state"]["message"]
    assert {("bad", "FAILED"), ("level_from_data", "COMPLETED")} <= set(team.states("task_runs", "test"))
    assert list(trainer.folder.glob("workspace/checkpoints/*"))

    runs = json.loads(reader.command("lineage", "test@champion", "--json"))["runs"]
    assert [[each["name"] for each in run["attempts"]] for run in runs] == [["first"], ["bad", "level_from_data"]]
    assert (runs[0]["run_id"], len(json.loads(reader.command("runs", "--json"))["runs"])) == (first["run_id"], 3)
    reader.command("report", "test@champion")
    assert "item 5 at level 5" in (reader.folder / "report.html").read_text()
    reader.command("export", "test@champion", "out")
    assert transformers.AutoModelForCausalLM.from_pretrained(reader.folder / "out").model.norm.weight[0] == 70
    environment = os.environ | team.environment
    assert subprocess.check_output([sys.executable, "-c", LOAD], cwd=reader.folder, env=environment).strip() == b"70.0"
    assert "from version 2 to version 1" in reader.command("rollback", "test")
    assert team.mlflow.url in reader.command("ui", "--no-browser")
    assert sorted(path.name for path in reader.folder.iterdir()) == ["out", "report.html"]

    stored = [each["Key"] for each in team.s3.list_objects_v2(Bucket="models")["Contents"]]
    assert sum(key.endswith("/model.safetensors") for key in stored) == 2
    for database, table in [("mlflow", "model_versions"), ("prefect", "deployment")]:
        with psycopg.connect(f"postgresql://{team.database}/{database}").cursor() as cursor:
            cursor.execute(f"select count(*) from {table}")
            assert cursor.fetchone()[0] > 0
