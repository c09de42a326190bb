"""How every stage and metric renders conversations."""

from pathlib import Path

from pydantic import Field, JsonValue, field_validator

from pawl.components.options import Options
from pawl.errors import InputError

BUILT_IN = {
    "plain": "{%- set start, end = '### ', eos_token -%}{{- bos_token if bos_token and bos_token != eos_token -}}\n",
    "chatml": "{%- set start, end = '<|im_start|>', '<|im_end|>' -%}\n",
}


class Chat(Options):
    system: str | None = None
    """The system message of conversations that have none."""
    template: str | None = None
    """In place of the model's: `plain`, `chatml`, a `.jinja` file, or Jinja text."""
    template_args: dict[str, JsonValue] = Field(default_factory=dict)

    def resolved(self, folder: Path) -> "Chat":
        """With the text of a template file in place of its name."""
        if not (self.template and self.template.endswith(".jinja")):
            return self
        path = folder / Path(self.template).expanduser()
        try:
            return self.model_copy(update={"template": path.read_text(encoding="utf-8-sig")})
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"{path} cannot be read: {error}. Paths are relative to the pipeline file.") from None

    @field_validator("template")
    @classmethod
    def _is_a_template(cls, template: str | None) -> str | None:
        if template in BUILT_IN:
            return BUILT_IN[template] + Path(__file__).with_name("builtin_template.jinja").read_text(encoding="utf-8")
        if template is not None and not (template.endswith(".jinja") or ("{" in template and "messages" in template)):
            raise ValueError(f"give {' or '.join(BUILT_IN)}, a .jinja file, or Jinja text that reads `messages`.")
        return template
