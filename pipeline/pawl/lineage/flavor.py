"""The files that make a checkpoint an MLflow model, for `mlflow.transformers` and `mlflow.pyfunc` to load.

MLflow's own `save_model` would load the weights, and write them a second time.
"""

import shutil
from importlib.metadata import version
from pathlib import Path

from mlflow.models import Model

from pawl.store.digests import files_in


def describe(checkpoint: Path, model_id: str, folder: Path) -> None:
    """Fill `folder` with what must lie beside the checkpoint's files."""
    (tokenizer := folder / "components/tokenizer").mkdir(parents=True)
    for file in files_in(checkpoint):
        if ".safetensors" not in file.name:
            shutil.copyfile(file, tokenizer / file.name)
    needed = [f"{name}=={version(name).partition('+')[0]}\n" for name in ("mlflow", "torch", "transformers")]
    (folder / "requirements.txt").write_text("".join(needed), encoding="utf-8")
    model = Model(model_id=model_id)
    model.add_flavor("python_function", loader_module="mlflow.transformers")
    model.add_flavor(
        "transformers",
        transformers_version=version("transformers"),
        task="text-generation",
        instance_type="TextGenerationPipeline",
        model_binary=".",
        pipeline_model_type="AutoModelForCausalLM",
        components=["tokenizer"],
        tokenizer_type="AutoTokenizer",
    )
    model.save(folder / "MLmodel")
