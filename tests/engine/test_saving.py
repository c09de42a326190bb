import pytest
import torch

import tiny
from pawl import Lora, Sample, StageError
from pawl.engine.saving import save


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "lfm2"])
def test_an_adapter_is_merged_into_a_plain_fp32_folder(model_folder, tmp_path, architecture):
    policy, sample = tiny.policy(model_folder(architecture), "bf16"), Sample.of([1, 10, 11], [12, 13, 14])
    policy.add_adapter(Lora(rank=4))
    for weight in policy.model.parameters():
        weight.data += torch.randn_like(weight) * 0.02 * weight.requires_grad
    trained = tiny.plain_chosen(policy.model, sample)
    save(policy, tmp_path)

    saved = tiny.plain_model(tmp_path)
    assert saved.dtype == torch.float32
    assert not list(tmp_path.glob("adapter*"))
    torch.testing.assert_close(tiny.plain_chosen(saved, sample), trained, atol=1e-4, rtol=0)
    assert not torch.allclose(
        tiny.plain_chosen(tiny.plain_model(model_folder(architecture)), sample), trained, atol=0.01
    )


def test_weights_that_are_not_finite_are_refused(model_folder, tmp_path):
    policy = tiny.policy(model_folder())
    policy.model.model.norm.weight.data[0] = torch.inf
    with pytest.raises(StageError, match=r"model\.norm\.weight is not finite"):
        save(policy, tmp_path)


def test_a_folder_that_reloads_as_another_model_is_refused(model_folder, tmp_path):
    policy = tiny.policy(model_folder())
    policy.model.model.layers[0].self_attn.scaling = 3.0
    with pytest.raises(StageError, match="logits are off"):
        save(policy, tmp_path)


def test_generation_settings_that_transformers_would_not_save_are_kept(tmp_path):
    (tiny.build(tmp_path / "model") / "generation_config.json").write_text('{"temperature": 0.6, "eos_token_id": 2}')
    save(tiny.policy(tmp_path / "model"), tmp_path / "saved")
    saved = tiny.plain_model(tmp_path / "saved").generation_config
    assert (saved.temperature, saved.eos_token_id) == (0.6, [tiny.EOS, tiny.END])
