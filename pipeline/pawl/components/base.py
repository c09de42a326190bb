"""The base of everything pluggable: `uses` picks the class, and the other keys fill it."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import ModelWrapValidatorHandler, ValidationInfo, model_serializer, model_validator

from pawl.components.options import Options, invalid, merge
from pawl.errors import InputError, unknown


class Component(Options):
    kind: ClassVar[str]
    uses: ClassVar[str]
    """The name that selects this class in a pipeline file."""
    methods: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Presets of options, chosen with `method`. Keys given beside it win."""
    variant: ClassVar[str | None] = None
    """Set on a method that has options of its own: the `method` that selects this class among `variants`."""
    needs: ClassVar[tuple[str, ...]] = ()
    """Artifacts that an earlier stage must make."""
    wants: ClassVar[tuple[str, ...]] = ()
    """Artifacts that are read if an earlier stage made them."""
    reads: ClassVar[Literal["conversations", "pairs", "prompts", "rows"]] = "rows"
    """What it takes from its data. All but plain rows are tried against the chat template before the run."""
    private: ClassVar[bool] = False
    """Whether its prompts may be harmful, so that answers to them must stay in the workspace."""
    packages: ClassVar[tuple[str, ...]] = ()
    """Distributions whose versions shape the result, and so join the cache key."""
    spreads: ClassVar[bool] = True
    """Whether it can run on several ranks at once. A stage, a metric or a sampler must say so itself."""
    one_of: ClassVar[tuple[str, ...]] = ()
    """Methods of the kind that are defined by each other, so that a subclass must define one."""

    def columns(self) -> Collection[str]:
        """Columns needed in each row of the nearest `data` option: this component's, or its owner's."""
        return ()

    def obstacles(self, folder: Path) -> Iterable[str]:
        """Why it cannot work on this machine, with the next move. `folder` is the pipeline file's."""
        return ()

    def files(self, folder: Path) -> Iterable[Path]:
        """Files that shape the result, beyond options of type `Path`. They join the cache key."""
        return ()

    @classmethod
    def spelled_out(cls, given: Any) -> Any:
        """A kind's short forms, as a name or a mapping with `uses`."""
        return given

    @classmethod
    def variants(cls) -> Iterable[type["Component"]]:
        """Classes with the same `uses`, which `method` selects in place of this one."""
        return ()

    @classmethod
    def method_names(cls) -> list[str]:
        return [cls.variant] if cls.variant else [*cls.methods, *(str(each.variant) for each in cls.variants())]

    @classmethod
    def valid_keys(cls) -> list[str]:
        return [*super().valid_keys(), "uses", *(["method"] if cls.method_names() else [])]

    @classmethod
    def _unknown_key(cls, key: object) -> str:
        for name, field in cls.model_fields.items():
            if isinstance(field.default, Component) and key in type(field.default).model_fields:
                return f'"{key}" is an option of `{name}`. Write `{name}: {{{key}: ...}}`.'
        return super()._unknown_key(key)

    @model_serializer
    def _dump_with_name(self) -> dict[str, Any]:
        return {"uses": self.uses, **({"method": self.variant} if self.variant else {}), **dict(self)}

    @model_validator(mode="wrap")
    @classmethod
    def _choose_class(cls, value: Any, handler: ModelWrapValidatorHandler[Self], info: ValidationInfo) -> Any:
        if isinstance(value, cls):
            return value
        value = value if hasattr(cls, "uses") else cls.spelled_out(value)
        if not isinstance(value, str | Mapping):
            raise ValueError(f"expected the {cls.kind}'s name, or a mapping with `uses` and its options.")
        options = {"uses": value} if isinstance(value, str) else dict(value)
        name = options.pop("uses", getattr(cls, "uses", None))
        if name is None:
            raise invalid((("uses",), f"this key is required: it names the {cls.kind}."))
        if name == getattr(cls, "uses", None):
            return handler(cls._over_defaults(cls._over_method(options)))

        from pawl.components.registry import installed  # The registry imports the kinds, which import this.

        try:
            chosen = (info.context or installed()).lookup(cls.kind, str(name))
        except InputError as error:
            raise invalid((() if isinstance(value, str) else ("uses",), str(error))) from None
        chosen = next((each for each in chosen.variants() if each.variant == options.get("method")), chosen)
        return chosen.model_validate(options, context=info.context)

    @classmethod
    def _over_defaults(cls, options: dict[str, Any]) -> dict[str, Any]:
        """`loss: {kl: 0.1}` changes the default component and keeps its other options."""
        for key, field in cls.model_fields.items():
            is_one = isinstance(field.default, tuple) and len(field.default) == 1
            if key in options and isinstance(default := field.default[0] if is_one else field.default, Component):
                options[key] = merge(default.model_dump(), options[key])
        return options

    @classmethod
    def _over_method(cls, options: dict[str, Any]) -> Any:
        if "method" not in options or "method" not in cls.valid_keys():
            return options
        if (method := str(options.pop("method"))) == cls.variant:
            return options
        if cls.variant or method not in cls.methods:
            raise invalid((("method",), unknown("method", method, [it for it in cls.method_names() if it != method])))
        return merge(cls.methods[method], options)
