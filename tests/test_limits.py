"""Each limit in docs/limits.md, tried in a process whose memory and processor time are capped."""

import gzip
import multiprocessing
import resource
import sys
import warnings
import zipfile
from contextlib import chdir
from pathlib import Path

import psutil
import pytest

import reachlab as rl
from tests.executors.servers.web import RecordingHttpServer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps memory")

EXTRA_MEMORY_BYTES = 600 * 2**20
CPU_SECONDS = 10
SCENARIOS = {}


def register_scenario(expected_message):
    """Register a scenario whose error must contain `expected_message`."""
    return lambda scenario: SCENARIOS.setdefault(scenario.__name__, (scenario, expected_message))[0]


def write_and_read(name, text, reader=rl.read_tools):
    Path(name).write_text(text)
    return reader(name)


def call_with_value(lab, value, schema=None, result=None, **settings):
    definitions = {"$defs": schema.pop("$defs")} if schema and "$defs" in schema else {}
    input_schema = {"properties": {"x": schema or {}}} | definitions
    lab.tool(lambda x: result, name="t", input_schema=input_schema, **settings)
    return lab.call("t", {"x": value})


def build_doubling_schemas(keyword, prefix):
    """Build schemas whose references expand to 2**40 schemas."""
    return {f"a{n}": {keyword: [{"$ref": f"{prefix}/a{n + 1}"}] * 2} for n in range(40)} | {"a40": False}


@register_scenario("over the limit of 128 MB")
def read_endless_file(lab):
    return rl.read_cases("/dev/zero")


@register_scenario("over the limit of 128 MB")
def download_nested_gzip_bomb(lab):
    with RecordingHttpServer() as web:
        web.set_response(200, gzip.compress(gzip.compress(b"0" * 2**24) * 128), Content_Encoding="gzip, gzip")
        return rl.read_tools(f"{web.url}/tools.json")


@register_scenario("10,000,000 values")
def read_many_small_values(lab):
    return write_and_read("a.json", "[" + "{}," * 12_000_000 + "{}]")


@register_scenario("unpacks past the limit of 512 MB")
def read_oversized_workbook(lab):
    with zipfile.ZipFile("a.xlsx", "w") as archive:
        archive.writestr("xl/sharedStrings.xml", "")
        archive.filelist[0].file_size = 2**30  # What it declares is all that would be read.
    return rl.read_cases("a.xlsx")


@register_scenario("100 levels")
def read_deep_json(lab):
    return write_and_read("a.json", "[" * 10**6, lab.import_log)


@register_scenario("100 levels")
def read_deep_yaml(lab):
    return write_and_read("a.yaml", "- " * 10**6, rl.read_cases)


@register_scenario("aliases expand past the limit of 16 MB")
def expand_yaml_aliases(lab):
    return write_and_read(
        "a.yaml", "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    )


@register_scenario("expanded only to 10,000 schemas")
def expand_openapi_references(lab):
    prefix = "#/components/schemas"
    schemas = {
        f"a{n}": {"properties": {key: {"$ref": f"{prefix}/a{n + 1}"} for key in "ab"}} for n in range(9000)
    }
    body = {"content": {"application/json": {"schema": {"$ref": f"{prefix}/a0"}}}}
    paths = {"/x": {"post": {"requestBody": body}}}
    return rl.read_tools({"openapi": "3.1.0", "paths": paths, "components": {"schemas": schemas}})


@register_scenario("too large or deep to locate the error")
def validate_doubling_references(lab):
    return call_with_value(
        lab, 1, {"$ref": "#/$defs/a0", "$defs": build_doubling_schemas("anyOf", "#/$defs")}
    )


@register_scenario("too large or deep to locate the error")
def validate_deeply_nested_error(lab):
    inner = {"$ref": "#/properties/x"}
    forms = [
        {"type": "object", "properties": {"of": inner, "op": {"const": op}}} for op in ("and", "or", "not")
    ]
    value = 1
    for _ in range(40):
        value = {"of": value, "op": "not"}
    return call_with_value(lab, value, {"anyOf": forms})


@register_scenario('x.0: 1 is not of type "string"')
def validate_millions_of_errors(lab):
    return call_with_value(lab, [1] * 2_000_000, {"items": {"type": "string"}})


@register_scenario("does not match")
def match_nested_repetition(lab):
    return call_with_value(lab, "a" * 10**6 + "!", {"pattern": "^(a+)+$"})


@register_scenario("backtracking")
def match_back_reference(lab):
    return call_with_value(lab, "a" * 10**4, {"pattern": r"^(?=(a+)+\1b)"})


@register_scenario("x.pattern is not valid")
def compile_oversized_pattern(lab):
    return call_with_value(lab, "a", {"pattern": "((a{1000}){1000}){1000}"})


@register_scenario("not allowed. The rule is")
def match_pattern_in_rule(lab):
    return call_with_value(lab, "a" * 10**6 + "!", rules="x.matches('^(a+)+$')")


@register_scenario("longer than 10,000 characters")
def compile_long_rule(lab):
    return call_with_value(lab, 1, rules="x > 0" + " && x > 0" * 10**5)


@register_scenario("arguments are over the limit of 16 MiB")
def send_large_arguments(lab):
    return call_with_value(lab, "x" * 2**24)


@register_scenario("nested more than 64 deep")
def send_deep_arguments(lab):
    value = []
    for _ in range(100):
        value = [value]
    return call_with_value(lab, value)


@register_scenario("result is over the limit of 16 MiB")
def return_large_result(lab):
    return call_with_value(lab, 1, result="x" * 2**24)


@register_scenario("result exceeds the size limit of 16 MiB")
def stream_endless_output(lab):
    lab.tool(name="t", executor={"kind": "shell", "command": ["yes"]}, isolation="process")
    return lab.call("t")


@register_scenario("result exceeds the size limit of 16 MiB")
def receive_gzip_bomb(lab):
    with RecordingHttpServer() as web:
        web.set_response(200, gzip.compress(b"0" * 2**24) * 128, Content_Encoding="gzip")
        lab.tool(name="t", executor={"kind": "http", "url": web.url})
        return lab.call("t")


def run_scenarios(pipe, directory):
    with chdir(directory), rl.Lab() as lab, warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        while name := pipe.recv():
            process = psutil.Process()
            memory, seconds = process.memory_info().data, sum(process.cpu_times()[:2])
            for kind, limit in (
                (resource.RLIMIT_DATA, memory + EXTRA_MEMORY_BYTES),
                (resource.RLIMIT_CPU, seconds + CPU_SECONDS),
            ):
                resource.setrlimit(kind, (int(limit), resource.getrlimit(kind)[1]))
            try:
                pipe.send(SCENARIOS[name][0](lab).error)
            except (rl.InputError, UserWarning) as error:
                pipe.send(str(error))


@pytest.fixture(scope="module")
def run_with_resource_limits(tmp_path_factory):
    """Run a scenario in a resource-limited process. If it dies, the test fails and a new one starts."""
    context, worker = multiprocessing.get_context("spawn"), []

    def run_scenario(name):
        if not worker or not worker[0].is_alive():
            parent_pipe, child_pipe = context.Pipe()
            worker[:] = (
                context.Process(target=run_scenarios, args=(child_pipe, tmp_path_factory.mktemp("limits"))),
                parent_pipe,
            )
            worker[0].start()
            child_pipe.close()
        worker[1].send(name)
        try:
            return worker[1].recv()
        except EOFError:
            worker[0].join()
            pytest.fail(f"the process ended with status {worker[0].exitcode}")

    yield run_scenario
    worker[0].kill()
    worker[0].join()


@pytest.mark.parametrize("name", SCENARIOS)
def test_input_past_limit_is_refused_within_resource_limits(run_with_resource_limits, name):
    assert SCENARIOS[name][1] in run_with_resource_limits(name)
