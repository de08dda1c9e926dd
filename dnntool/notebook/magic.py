"""The cell magic `%%dnntool`."""

from keyword import iskeyword

from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring
from IPython.display import display

from dnntool.errors import DnntoolError


@magics_class
class DnntoolMagics(Magics):
    @magic_arguments(name="%dnntool")
    @argument("name", nargs="?", default="_trace", help="The variable that gets the trace.")
    @argument("-m", "--model", help="A PyTorch module, whose layers then name each call.")
    @argument("-o", "--output", metavar="FILE", help="Save the log.")
    @argument("--force", action="store_true", help="Replace FILE if it exists.")
    @argument("-q", "--quiet", action="store_true", help="Show no summary and no findings.")
    @cell_magic
    def dnntool(self, line: str, cell: str) -> None:
        """Record the oneDNN calls of this cell, then show their summary and the findings."""
        from dnntool.api import profile

        options, shell = parse_argstring(self.dnntool, line), self.shell
        if not options.name.isidentifier() or iskeyword(options.name):
            raise UsageError(f"{options.name!r} cannot be the name of a variable")
        try:
            model = options.model and shell.ev(options.model)
        except (NameError, AttributeError, SyntaxError) as error:
            raise UsageError(f"--model {options.model}: {error}") from None
        output = options.output and options.output.strip("'\"")
        try:
            with profile(model, output=output, force=options.force) as trace:
                shell.user_ns[options.name] = trace
                self._run(cell)
        except DnntoolError as error:
            raise UsageError(str(error)) from None
        if not options.quiet and not trace.is_empty:
            display(trace, trace.doctor())

    def _run(self, cell: str) -> None:
        """Runs the cell. IPython's `run_cell` would swallow its exception and let it pass."""
        source = self.shell.transform_cell(cell)
        self.shell.ex(self.shell.compile(source, self.shell.compile.cache(source), "exec"))
