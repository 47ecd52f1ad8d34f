"""The config section `figures`. No worker imports this, so changing it measures nothing."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field

from convlab_base.errors import UserError
from convlab_lab.config.schema import or_empty
from convlab_lab.config.types import Name, OneOrMany, Section, suggestion
from convlab_lab.files import read_json, scratch_folder

SETTINGS_FILE = "figures.json"  # in a run: what its figures were last drawn with
COLUMN = 3.5  # inches


def style_parameters(text: str) -> dict[str, Any]:
    import matplotlib  # here, because planning needs it only if there is a style

    for number, line in enumerate(text.splitlines(), 1):
        key, colon, _ = line.partition("#")[0].strip().partition(":")
        if key and not (colon and key.strip() in matplotlib.rcParams):
            raise ValueError(
                f'line {number}: "{key}" is not a Matplotlib setting with a value after a colon.'
            )
    with scratch_folder() as folder:
        (path := Path(folder, "style")).write_text(text, encoding="utf-8")
        parameters: Any = matplotlib.rc_params_from_file(path, fail_on_error=True, use_default_template=False)
    return dict(parameters)


def _style_text(name: str) -> str:
    """The content of a style file, or of one of Matplotlib's own styles, so that a run can keep it."""
    import matplotlib

    own = {path.stem: path for path in Path(matplotlib.get_data_path(), "stylelib").glob("[!_]*.mplstyle")}
    path = own.get(name) or Path(name).expanduser()
    if not path.is_file():
        is_path = re.search(r"/|\.mplstyle$", name)
        advice = (
            "Relative paths start at the working directory." if is_path else suggestion(name, sorted(own))
        )
        raise ValueError(f'"{name}" is neither a file nor one of Matplotlib\'s styles. {advice}')
    try:
        style_parameters(text := path.read_text(encoding="utf-8-sig"))
    except (ValueError, OSError) as error:
        raise ValueError(f"{name}: {error}") from error
    return text


class Look(Section):
    """For one figure. What is left out is as for all of them."""

    width: Annotated[float, Field(ge=2.5, le=20)] | None = None
    style: Annotated[Name, AfterValidator(_style_text)] | None = None
    labels: Annotated[dict[Name, Name], BeforeValidator(or_empty)] = {}  # noqa: RUF012
    series: OneOrMany[Name] = ()


class FiguresSection(Look):
    each: Annotated[dict[Name, Look | None], BeforeValidator(or_empty)] = {}  # noqa: RUF012


class Drawn(Section):
    """How a figure is drawn. `style` holds the text of a style file."""

    width: float = COLUMN
    style: str = ""
    labels: dict[str, str] = {}  # noqa: RUF012
    series: tuple[str, ...] = ()

    def overlaid(self, look: Look) -> Self:
        return type(self)(
            width=look.width or self.width,
            style=look.style or self.style,
            labels=self.labels | look.labels,
            series=look.series or self.series,
        )


class Settings(Section):
    """The section, with nothing left to look up."""

    every: Drawn = Drawn()
    each: dict[str, Drawn] = {}  # noqa: RUF012

    @classmethod
    def of(cls, config: Any) -> Self:
        section = config.figures or FiguresSection()
        every = Drawn().overlaid(section)
        return cls(
            every=every, each={name: every.overlaid(look) for name, look in section.each.items() if look}
        )

    @classmethod
    def stored_in(cls, run: Path) -> Self:
        path = run / SETTINGS_FILE
        try:
            return cls.model_validate(read_json(path)) if path.exists() else cls()
        except ValueError as error:
            raise UserError(f"{path}: cannot be read. Delete it, and the defaults apply.") from error

    def owner(self, figure: str) -> str | None:
        """The entry of `each` for a figure. Its further pages, NAME-2 and so on, follow the first."""
        return next((name for name in (figure, re.sub(r"-\d+$", "", figure)) if name in self.each), None)
