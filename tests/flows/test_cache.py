"""Which stages the real command runs again after each kind of change."""

import os
import shutil

import tiny
from project import Project

REWARD = "from zlib import crc32\ndef score(completion): return crc32(completion.encode()) % 2\n"
TRAINING = {"steps": 2, "batch_size": 4, "lr": 1e-3}
STAGES = [
    {"uses": "sft", "data": "first"} | TRAINING,
    {"uses": "rlvr", "data": "second", "reward": "reward.py:score", "max_tokens": 6} | TRAINING,
    {"uses": "blend", "other": "./other"},
]
BLEND = """
from pawl import ModelRef, Stage, hookimpl

class Blend(Stage):
    uses = "blend"
    other: ModelRef
    remark: str = ""

    def run(self, ctx):
        policy = ctx.load_policy()
        policy.model.lm_head.weight.data += ctx.load_model(self.other).model.lm_head.weight
        ctx.log({f"pass@{k}": k for k in range(150)})
        ctx.save(policy)

@hookimpl
def pawl_stages():
    return [Blend]
"""


def test_each_change_reruns_the_stages_that_it_affects_and_no_other(tmp_path, model_folder):
    project, data = Project(tmp_path, model_folder()), {name: f"{name}.jsonl" for name in ("first", "second")}
    for file in data.values():
        tiny.write_rows(tmp_path / file, tiny.copy_rows("abcdefgh"))
    (tmp_path / "reward.py").write_text(REWARD)
    (tmp_path / "blend.py").write_text(BLEND)
    shutil.copytree(model_folder(), tmp_path / "other")
    pipeline, results = {"plugins": ["blend.py"], "data": data, "stages": [dict(stage) for stage in STAGES]}, []

    def ran():
        results.append(project.run(pipeline))
        return [stage["name"] for stage in results[-1]["stages"] if not stage["cached"]]

    assert ran() == ["sft", "rlvr", "blend"]
    tiny.write_rows(tmp_path / "second.jsonl", tiny.copy_rows("abcdefgz"))
    assert ran() == ["rlvr", "blend"]
    (tmp_path / "reward.py").write_text(REWARD.replace("% 2", "% 3 / 2"))
    assert ran() == ["rlvr", "blend"]
    tiny.build(tmp_path / "other", initializer_range=0.2)
    assert ran() == ["blend"]
    pipeline["stages"][2]["remark"] = "long " * 1400
    assert ran() == ["blend"]
    blend = project.children(results[-1])["blend"]
    assert blend.data.metrics["pass_at_149"] == 149
    assert "long " * 1400 in next(project.home.glob(f"**/{blend.info.run_id}/artifacts/options.json")).read_text()

    # The rebuilt weights are the same, so the stages after them stay cached.
    outputs = [project.home / "checkpoints" / stage["output"] for stage in results[-1]["stages"]]
    shutil.rmtree(outputs[0])
    (outputs[2] / "model.safetensors").chmod(0o644)
    os.truncate(outputs[2] / "model.safetensors", 1000)
    assert ran() == ["sft", "blend"]
    assert results[-1]["checkpoint"] == results[-2]["checkpoint"]
