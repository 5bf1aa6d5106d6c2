"""Runs the tests in this directory against each of mutmut's mutants of `reconciler/diff/`. See `scripts/mutate`.

mutmut's own runner starts pytest for every mutant, and runs every test that enters the mutated function.
Here a mutant is swapped in in memory, and meets only the tests that reach its statement, which is many times quicker.
"""

import ast
import collections
import contextlib
import difflib
import functools
import importlib
import pathlib
import signal
import sys
import textwrap
import time

import libcst
import pytest
from mutmut.mutation import file_mutation

REQUIRED = 0.9
MAX_TEST = 3
"""Seconds of processor time, after which a mutant is taken to loop for ever."""

Mutant = collections.namedtuple("Mutant", "path lines function source change")


class Endless(BaseException):
    pass


def mutants(path):
    text = path.read_text()
    nodes = list(ast.walk(ast.parse(text)))
    module = importlib.import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))
    tree, mutations, *_ = file_mutation.create_mutations(str(path), text)
    for mutation in mutations:
        if isinstance(definition := mutation.contained_by_top_level_function, libcst.FunctionDef):
            line = mutation.source_span.start_line
            around = [node for node in nodes if isinstance(node, ast.stmt) and node.lineno <= line <= node.end_lineno]
            names = [node.name for node in around[:1] if isinstance(node, ast.ClassDef)] + [definition.name.value]
            mutated = file_mutation.deep_replace(definition, mutation.original_node, mutation.mutated_node)
            before, after = tree.code_for_node(definition), tree.code_for_node(mutated)
            changed = difflib.unified_diff(before.splitlines(), after.splitlines(), n=0)
            change = " ".join(each[1:].strip() for each in list(changed)[2:] if each.startswith("+")) or "(removed)"
            lines = range(around[-1].lineno, around[-1].end_lineno + 1)
            yield Mutant(path, lines, functools.reduce(getattr, names, module), after, f"{path}:{line}: {change}")


@contextlib.contextmanager
def swapped_in(mutant):
    function, made = mutant.function, {}
    # A method that calls `super()` refers to its class, and so must the code that replaces it.
    source = f"{mutant.source}    __class__\n" if function.__closure__ else mutant.source
    exec("class Around:\n" + textwrap.indent(source, "    "), function.__globals__, made)
    original = {part: getattr(function, part) for part in ("__code__", "__defaults__", "__kwdefaults__")}
    for part in original:
        setattr(function, part, getattr(getattr(made["Around"], function.__name__), part))
    yield
    for part, value in original.items():
        setattr(function, part, value)


def reach(test, paths):
    """The lines that a test runs. It has to pass."""
    lines, files = set(), {str(path.resolve()): path for path in paths}

    def trace(frame, *_):
        if path := files.get(frame.f_code.co_filename):
            lines.add((path, frame.f_lineno))
            return trace
        return None

    sys.settrace(trace)
    test()
    sys.settrace(None)
    return lines


def give_up(*_):
    raise Endless


def verdict(tests):
    """What becomes of the mutant that is swapped in, and by which test."""
    for test in tests:
        signal.setitimer(signal.ITIMER_VIRTUAL, MAX_TEST)
        try:
            test()
        except Endless:
            return "timed out", test
        except Exception:
            return "killed", test
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return "survived", None


class Runner:
    def __init__(self, paths):
        self.paths, self.counts = paths, collections.Counter()

    def pytest_runtestloop(self, session):
        signal.signal(signal.SIGVTALRM, give_up)
        reached, took = {}, {}
        for item in session.items:
            test = functools.partial(item.obj, **(item.callspec.params if hasattr(item, "callspec") else {}))
            began = time.process_time()
            reached[test] = reach(test, self.paths)
            took[test] = time.process_time() - began
        order = sorted(reached, key=took.get)
        assert verdict(order) == ("survived", None), "a test fails when it is repeated, so it would kill any mutant"
        for mutant in (mutant for path in self.paths for mutant in mutants(path)):
            tests = [test for test in order if any((mutant.path, line) in reached[test] for line in mutant.lines)]
            with swapped_in(mutant):
                outcome, killer = verdict(tests)
            self.counts[outcome] += 1
            if killer:
                order.insert(0, order.pop(order.index(killer)))  # It is likely to kill the next one too.
            else:
                print(mutant.change if tests else f"{mutant.change}  [never run]", flush=True)
        assert verdict(order) == ("survived", None), "a mutant left something behind, so later kills mean nothing"
        return True


def main(names):
    paths = sorted(pathlib.Path("reconciler/diff").rglob("*.py"))
    runner = Runner([path for path in paths if not names or {path.stem, path.parent.name} & set(names)])
    if pytest.main(["tests/diff", "-qqs", "--assert=plain"], plugins=[runner]) or not runner.counts:
        sys.exit("no result: the tests have to pass first, and the modules named have to exist")
    total = runner.counts.total()
    rate = 1 - runner.counts["survived"] / total
    counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(runner.counts.items()))
    print(f"{total} mutants: {counts}; {rate:.1%} caught")
    sys.exit(rate < REQUIRED)


if __name__ == "__main__":
    main(sys.argv[1:])
