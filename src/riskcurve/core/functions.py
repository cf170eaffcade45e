"""A user's own Python function as a target or a judge."""

import asyncio
import importlib
import inspect
import sys
import traceback
import weakref
from collections.abc import Callable, Collection
from concurrent.futures import Future
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from types import ModuleType
from typing import Annotated, Any, Self

from pydantic import Field, field_serializer, model_validator

from riskcurve.core.protocols import AttemptError
from riskcurve.core.specs import NEUTRAL, KindSpec, digest, path_in

_Call = tuple[tuple[Any, ...], dict[str, Any], Future[Any]]


class FunctionSpec(KindSpec):
    """The keys of both `python` kinds."""

    function: Any  # "module:name", "file.py:name" or, in a dictionary spec, the function itself
    version: str | None = None  # the code is not hashed, so this says when it has changed
    concurrency: Annotated[int, Field(ge=1, le=1000), NEUTRAL] = 1

    @model_validator(mode="after")
    def _importable(self) -> Self:
        self.load()
        return self

    @field_serializer("function")
    def _named(self, function: Any) -> str:
        return name_of(function)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"function": name_of(self.function)}

    def load(self) -> Callable[..., Any]:
        """The function."""
        return load_function(self.function, self.folder)


def load_function(reference: Any, folder: Path) -> Callable[..., Any]:
    """The function that a spec in this folder names."""
    found = _imported(reference, folder) if isinstance(reference, str) else reference
    if not callable(found):
        raise ValueError('function: name a function, as in "app.py:answer"')
    return found  # type: ignore[no-any-return]


def name_of(function: Any) -> str:
    """How a function is written in a stored spec."""
    if isinstance(function, str):
        return function
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def _imported(reference: str, folder: Path) -> Any:
    module, _, name = reference.rpartition(":")
    if not module:
        return None
    file = path_in(folder, module).resolve() if module.endswith(".py") else None
    # As for a script, its own folder is searched, so that it can import its neighbours.
    if (home := str(file.parent if file else folder)) not in sys.path:
        sys.path.insert(0, home)
    try:
        loaded = _from_file(file) if file else importlib.import_module(module)
    except (Exception, SystemExit) as error:
        if file and not file.is_file():
            why = f"there is no file {file}"
        elif isinstance(error, ModuleNotFoundError):
            why = f"no module named {error.name} is installed"
        else:
            why = _described(error)
        raise ValueError(f"function: cannot load {reference}: {why}") from None
    if not hasattr(loaded, name):
        raise ValueError(f"function: cannot load {reference}: {module} defines no {name}")
    return getattr(loaded, name)


def _from_file(file: Path) -> ModuleType:
    """Import a file once, even if another module has its name, as v1/app.py and v2/app.py do."""
    for name in (file.stem, f"{file.stem}_{digest(str(file))}"):
        if name not in sys.modules:
            break
        loaded = getattr(sys.modules[name], "__file__", None)
        if loaded and Path(loaded).resolve() == file:
            return sys.modules[name]
    found = spec_from_file_location(name, file)
    assert found and found.loader
    module = sys.modules[name] = module_from_spec(found)
    try:
        found.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


class Caller:
    """Calls a plain function in threads, or an async one on the loop.

    After its first `positional` parameters, the function may ask for any of `offered` by name.
    """

    def __init__(
        self, spec: FunctionSpec, positional: int = 0, offered: Collection[str] = ()
    ) -> None:
        self._function = spec.load()
        #: What the caller must pass by name.
        self.asked = asked_for(self._function, positional, offered)
        self._is_async = inspect.iscoroutinefunction(self._function)
        self._slots = asyncio.Semaphore(spec.concurrency)
        # The standard pool's threads are waited for at exit, so a hung call would outlast Ctrl-C.
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        for _ in range(0 if self._is_async else spec.concurrency):
            Thread(target=_serve, args=(self._function, self._calls), daemon=True).start()
            weakref.finalize(self, self._calls.put, None)

    async def __call__(self, *arguments: Any, **offered: Any) -> Any:
        """Call the function. Anything that it raises becomes an error of that one attempt."""
        named = {name: offered[name] for name in self.asked}
        try:
            async with self._slots:
                if self._is_async:
                    return await self._function(*arguments, **named)
                answer: Future[Any] = Future()
                self._calls.put((arguments, named, answer))
                result = await asyncio.wrap_future(answer)
                return await result if inspect.isawaitable(result) else result
        except (Exception, SystemExit) as error:
            raise _attempt_error(error) from None


def asked_for(function: Callable[..., Any], positional: int, offered: Collection[str]) -> list[str]:
    """The offered names that the function takes after its first `positional` parameters.

    A parameter with a default other than None keeps that default, and is not listed.
    """
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (ValueError, TypeError):  # some built-in functions have no signature
        return []
    return [
        parameter.name
        for place, parameter in enumerate(parameters)
        if parameter.name in offered
        and (parameter.default is None or parameter.default is parameter.empty)
        and (
            parameter.kind is parameter.KEYWORD_ONLY
            or (parameter.kind is parameter.POSITIONAL_OR_KEYWORD and place >= positional)
        )
    ]


def _serve(function: Callable[..., Any], calls: SimpleQueue[_Call | None]) -> None:
    for arguments, named, answer in iter(calls.get, None):
        if answer.set_running_or_notify_cancel():
            try:
                answer.set_result(function(*arguments, **named))
            except BaseException as error:
                # Wrapped here, since asyncio's futures refuse a StopIteration and never end.
                answer.set_exception(_attempt_error(error))


def _attempt_error(error: BaseException) -> AttemptError:
    return error if isinstance(error, AttemptError) else AttemptError(_described(error))


def _described(error: BaseException) -> str:
    """An exception's type and line. Its message is left out, since it may hold a key."""
    places = [
        (frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno or 0))
    places = [(file, line) for file, line in places if file != __file__]
    if not places:
        return f"{type(error).__name__} on calling the function: check its parameters"
    # The last line of the user's own code says more than one deep inside a library.
    libraries = (sys.prefix, sys.base_prefix, "<")
    own = [(file, line) for file, line in places if not file.startswith(libraries)]
    file, line = (own or places)[-1]
    return f"{type(error).__name__} at line {line} of {Path(file).name}"
