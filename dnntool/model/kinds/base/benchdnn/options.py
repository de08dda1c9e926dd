"""The options that benchdnn's drivers share. Each is written from a problem and read into one."""

from collections.abc import Mapping

from dnntool.model import dtypes
from dnntool.model.kinds.base.assembly import number_text
from dnntool.model.kinds.base.benchdnn.command import Command, NoReproducer, strides_of
from dnntool.model.kinds.base.benchdnn.draft import Draft, NotRead, number, whole
from dnntool.model.shape import parse_dims

_PROPS = {
    "FWD_D": "forward_training",
    "FWD_I": "forward_inference",
    "BWD_D": "backward_data",
    "BWD_W": "backward_weights",
    "BWD_DW": "backward",
}
_DIRECTIONS = {prop: word for word, prop in _PROPS.items()} | {"forward_scoring": "FWD_I"}
_WITH_BIAS = {"FWD_B": "FWD_D", "BWD_WB": "BWD_W"}


class Option:
    """One `--name=value`. `default` is what benchdnn takes if the option is missing or empty."""

    def __init__(self, name: str, default: str = "") -> None:
        self.name, self.default = name, default

    def write(self, command: Command) -> None:
        """Add the option to `command`, if the problem needs it."""

    def read(self, text: str, draft: Draft) -> None:
        """Put what `text` says into `draft`. This one knows only the default."""
        if text != self.default:
            raise NotRead("it is not supported")


class Inert(Option):
    """Read elsewhere, or about how benchdnn fills and compares the tensors."""

    def read(self, text: str, draft: Draft) -> None:
        pass


class Direction(Option):
    """`backward` names the pass that benchdnn runs for any backward direction."""

    def __init__(self, default: str = "FWD_D", *, name: str = "dir", backward: str = "") -> None:
        super().__init__(name, default)
        self.backward = backward

    def write(self, command: Command) -> None:
        if command.problem.prop not in _DIRECTIONS:
            raise NoReproducer(f"the direction {command.problem.prop[:40]} is not understood")
        command.add(self.name, _DIRECTIONS[command.problem.prop])

    def read(self, text: str, draft: Draft) -> None:
        word = text.upper()
        if word in _WITH_BIAS:
            word, draft.types["bias"] = _WITH_BIAS[word], ""  # its type follows the weights'
        if word not in _PROPS:
            raise NotRead("there is no such direction")
        draft.prop = self.backward if self.backward and word[0] == "B" else _PROPS[word]


class Types(Option):
    """The data type of each role. One type stands for all."""

    def __init__(self, name: str, *roles: str) -> None:
        super().__init__(name, "f32")
        self.roles = roles

    def write(self, command: Command) -> None:
        command.add(self.name, *(command.tensor(role).dtype for role in self.roles))

    def read(self, text: str, draft: Draft) -> None:
        types = map(data_type, one_each(text, len(self.roles)))
        draft.types.update(zip(self.roles, types, strict=True))


class Tags(Option):
    """The layout of each role. Those that are not given keep their default.

    A default other than `any` marks a tensor whose layout benchdnn must be told. If the problem
    leaves it open, it is that of the role `otherwise`.
    """

    def __init__(self, name: str, *, otherwise: str = "", **defaults: str) -> None:
        super().__init__(name, ":".join(defaults.values()))
        self.defaults, self.otherwise = defaults, otherwise

    def write(self, command: Command) -> None:
        command.add(self.name, *(self.tag(command, role) for role in self.defaults))

    def tag(self, command: Command, role: str) -> str:
        if self.defaults[role] == "any":
            return command.tag(command.tensor(role))
        return command.definite_tag(*map(command.tensor, filter(None, [role, self.otherwise])))

    def read(self, text: str, draft: Draft) -> None:
        tags = text.split(":")
        if len(tags) > len(self.defaults):
            raise NotRead(f"it takes at most {len(self.defaults)} tags")
        draft.tags |= self.defaults | dict(zip(self.defaults, tags, strict=False))


class TagsOrStrides(Tags):
    """Tags of a driver that also has `Strides`, beside which only the default tag is allowed."""

    def tag(self, command: Command, role: str) -> str:
        if not strides_of(command.tensor(role)):
            return super().tag(command, role)
        return self.defaults[role] if len(self.defaults) > 1 else ""


class Strides(Option):
    def __init__(self, *roles: str) -> None:
        super().__init__("strides")
        self.roles = roles

    def write(self, command: Command) -> None:
        command.add(self.name, *(strides_of(command.tensor(role)) for role in self.roles))

    def read(self, text: str, draft: Draft) -> None:
        parts = text.split(":")
        if len(parts) > len(self.roles):
            raise NotRead(f"it takes at most {len(self.roles)} lists")
        given: dict[str, str] = {}
        for role, part in zip(self.roles, parts, strict=False):
            if given.setdefault(role, part) != part:
                raise NotRead("source and destination cannot have different strides")
        draft.strides |= {role: parse_dims(part) for role, part in given.items() if part}


class SourceTypes(Option):
    """The types of any number of sources. With `is_shared`, one type is that of all."""

    def __init__(self, default: str, *, is_shared: bool = False) -> None:
        super().__init__("sdt", default)
        self.is_shared = is_shared

    def write(self, command: Command) -> None:
        types = [desc.dtype for desc in command.sources()]
        if self.is_shared and len(set(types)) > 1:
            command.notes.append("benchdnn gives all sources the type of the first")
        command.add(self.name, *(types[:1] if self.is_shared else types))

    def read(self, text: str, draft: Draft) -> None:
        types = one_each(text, len(draft.shape.tensors)) if self.is_shared else text.split(":")
        draft.types |= {f"src{nth}": data_type(each) for nth, each in enumerate(types)}


class SourceTags(Option):
    def __init__(self) -> None:
        super().__init__("stag", "abx")

    def write(self, command: Command) -> None:
        command.add(self.name, *map(command.definite_tag, command.sources()))

    def read(self, text: str, draft: Draft) -> None:
        roles = [role for role in draft.types if role.startswith("src")]
        draft.tags.update(zip(roles, one_each(text, len(roles)), strict=True))


class JoinedTag(Tags):
    """The destination of a concat or sum. Without a tag, it also has the first source's type."""

    def __init__(self) -> None:
        super().__init__("dtag", dst="any")
        self.default = "undef"

    def read(self, text: str, draft: Draft) -> None:
        super().read(text, draft)
        if text == "undef":
            draft.types["dst"] = draft.types["src0"]


class Algorithm(Option):
    """`words` maps benchdnn's own words to logged names; any other is a name without its prefix."""

    def __init__(
        self, default: str, words: Mapping[str, str] | None = None, *, writes_logged: bool = False
    ) -> None:
        super().__init__("alg", default)
        self.words, self.writes_logged = words or {}, writes_logged

    def write(self, command: Command) -> None:
        short = command.problem.short_alg
        word = next((word for word, name in self.words.items() if name == short), shortened(short))
        command.add(self.name, command.problem.alg if self.writes_logged else word)

    def read(self, text: str, draft: Draft) -> None:
        word = text.lower().removeprefix(f"{draft.kind}_")
        name = next((name for own, name in self.words.items() if own.lower() == word), word)
        if not name.isidentifier():
            raise NotRead("there is no such algorithm")
        draft.aux["alg"] = f"{draft.kind}_{lengthened(name)}"


class Whole(Option):
    """Whole numbers that the auxiliary field holds, under one of `keys` or the option's name."""

    def __init__(self, name: str, default: str = "", keys: tuple[str, ...] = ()) -> None:
        super().__init__(name, default)
        self.keys = keys or (name,)

    def write(self, command: Command) -> None:
        command.add(self.name, next(filter(None, map(command.aux, self.keys)), ""))

    def read(self, text: str, draft: Draft) -> None:
        if text:
            draft.aux[self.keys[0]] = str(whole(text))


class Masks(Whole):
    """For each of `count` tensors, which dimensions are given only at execution."""

    def __init__(self, name: str, count: int) -> None:
        super().__init__(name, "0")
        self.count = count

    def read(self, text: str, draft: Draft) -> None:
        masks = [whole(part or "0") & (1 << draft.rank) - 1 for part in text.split(":")]
        if len(masks) > self.count:
            raise NotRead(f"it takes at most {self.count} masks")
        if any(masks):
            draft.aux[self.name] = ":".join(map(str, [*masks, 0][: self.count]))


class Real(Option):
    """A number in the auxiliary field. With `missing`, it is written even if the line lacks it."""

    def __init__(self, name: str, default: str = "", missing: float | None = None) -> None:
        super().__init__(name, default)
        self.missing = missing

    def write(self, command: Command) -> None:
        if command.aux(self.name) or self.missing is not None:
            command.add(self.name, command.problem.number(self.name, self.missing or 0.0))

    def read(self, text: str, draft: Draft) -> None:
        if text:
            draft.aux[self.name] = number_text(number(text))


class Flags(Option):
    """Letters, in the order of `known`, which is how oneDNN prints them."""

    def __init__(self, known: str) -> None:
        super().__init__("flags")
        self.known = known

    def write(self, command: Command) -> None:
        command.add(self.name, command.problem.flags)

    def read(self, text: str, draft: Draft) -> None:
        if unknown := set(text) - set(self.known):
            raise NotRead(f"there is no flag {min(unknown)}")
        draft.aux["flags"] = "".join(flag for flag in self.known if flag in text)


def data_type(text: str) -> str:
    name = text.lower().removeprefix("dnnl_")
    if name not in dtypes.BITS:
        raise NotRead(f"there is no data type {text[:40]!r}")
    return name


def one_each(text: str, count: int) -> list[str]:
    """Split `a:b:c` into `count` values. A single value stands for all."""
    parts = text.split(":")
    if len(parts) not in (1, count):
        raise NotRead(f"it takes 1 or {count} values, not {len(parts)}")
    return parts if len(parts) == count else parts * count


def shortened(alg: str) -> str:
    return alg.replace("_use_dst_for_bwd", "_dst")


def lengthened(word: str) -> str:
    return word.removesuffix("_dst") + "_use_dst_for_bwd" if word.endswith("_dst") else word
