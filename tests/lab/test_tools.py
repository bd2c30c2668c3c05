import pytest

import reachlab as rl

SPEC = """\
tools:
  price:
    description: Get a price.
    version: 1.10
    read_only: yes
    approval: no
    timeout: 2.50
    examples: What does it cost?
    input_schema:
      properties:
        country: {type: string, enum: [no, 007, 7, 1.10]}
        amount: {type: number, minimum: 0.10, maximum: '9', default: 1.50}
    executor: {kind: python, function: "beside:price"}
  ping: Check the line.
variants:
  short: {ping: Ping.}
  long:
    system: Be brief.
    tools:
      price: {name: cost, parameters: {amount: How many.}}
"""


def test_load_preserves_spec_values_and_executes_no_code(lab, tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    (tmp_path / "beside.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    loaded = lab.load(tmp_path / "spec.yaml")
    assert repr(loaded) == "Loaded 2 tools: price, ping; 2 variants: short, long."
    assert loaded == lab.tools() == rl.read_tools(tmp_path / "spec.yaml")
    price = loaded[0]
    assert (price.version, price.examples, price.directory) == ("1.10", ("What does it cost?",), tmp_path)
    assert (price.settings.read_only, price.settings.approval, price.settings.timeout) == (True, False, 2.5)
    assert price.parameters == {
        "country": {"type": "string", "enum": ["no", "007", "7", "1.10"]},
        "amount": {"type": "number", "minimum": 0.1, "maximum": 9, "default": 1.5},
    }
    assert lab.variant("short").tools["ping"].description == "Ping."
    assert (lab.variant("long").system, lab.variant("long").apply_to_tool(price).name) == (
        "Be brief.",
        "cost",
    )
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("timeout:", "timout:", "line 7: no field is named 'timout'. Did you mean 'timeout'"),
        ("2.50", "soon", "line 7, tool 'price': timeout"),
        ("variants:", "varients:", "line 15: no section is named 'varients'. Did you mean 'variants'"),
        (
            "type: number",
            "type: numbr",
            "tool 'price': its schema is not JSON Schema: at properties.amount.type",
        ),
        ("{ping: Ping.}", "{pong: Ping.}", "line 16: variant 'short': no tool is named 'pong'"),
        ("{amount: How", "{amont: How", "Did you mean 'amount'"),
        ("name: cost", "nam: cost", "line 20, variant 'long', tool 'price': no field is named 'nam'"),
        ("short:", "base:", "line 16: 'base'"),
        ("Check the line.", "{executor: {kind: pyton}}", "Did you mean 'python'"),
        ("variants:", "limits: {nonsense: [1]}\nvariants:", "nonsense"),
    ],
)
def test_invalid_spec_leaves_lab_unchanged(lab, old, new, message):
    initial_tools = lab.load({"price": "The old words."})
    with pytest.raises(rl.InputError, match=message):
        lab.load(text=SPEC.replace(old, new))
    assert (lab.tools(), list(lab.variants())) == (initial_tools, ["base"])


def test_reloading_text_replaces_tools_and_variants(lab):
    for description in ("Old.", "New."):
        lab.load(text=f"name: ping\ndescription: {description}")
        lab.load_variant("v", text=f"ping: {description}")
    assert [tool.description for tool in lab.tools()] == ["New."]
    assert lab.variant("v").tools["ping"].description == "New."


def test_reloading_file_removes_deleted_tools(lab, tmp_path):
    lab.load({"other": "From elsewhere."})
    for name in ("old", "new"):
        (tmp_path / "spec.yaml").write_text(f"tools: {{{name}: Words.}}")
        lab.load(tmp_path / "spec.yaml")
    assert [tool.name for tool in lab.tools()] == ["other", "new"]


def test_load_without_variants_still_applies_grants(lab):
    assert len(lab.load(text=SPEC, variants=False)) == 2
    assert list(lab.variants()) == ["base"]
    lab.load(text="tools: {ping: Check the line.}\nagents: {bot: [ping]}", variants=False)
    assert [lab.call("ping", {}, agent=name).status for name in ("bot", "other")] == ["unavailable", "denied"]


def test_tool_registers_functions_records_and_executors(lab):
    @lab.tool
    def add_one(n: int):
        return n + 1

    @lab.tool(name="named", description="Words.", read_only=True, timeout=3, approval=None, version=2)
    def add_two(n: int):
        return n + 2

    lab.tool(lambda n: n, name="called", examples=["Echo 3"])
    lab.tool(rl.Tool(name="record"), description="Studied only.")
    lab.tool(name="remote", executor={"kind": "python", "function": "math:sqrt"})
    assert (add_one(1), add_two(1)) == (2, 3)
    assert [tool.name for tool in lab.tools()] == ["add_one", "named", "called", "record", "remote"]
    named = lab.tools()[1]
    assert (named.description, named.version, named.settings.timeout) == ("Words.", "2", 3)
    with pytest.raises(rl.InputError, match="Did you mean 'read_only'"):
        lab.tool(add_one, readonly=True)


def test_deleting_a_grant_from_the_file_revokes_it(lab, tmp_path):
    tools = "tools: {ping: Check the line.}\n"
    statuses = []
    for agents in ("agents: {bot: {tools: [ping]}}", ""):
        (tmp_path / "spec.yaml").write_text(tools + agents)
        lab.load(tmp_path / "spec.yaml")
        statuses.append(lab.call("ping", {}, agent="bot").status)
    assert statuses == ["unavailable", "denied"]


def test_load_variant_reads_file(lab, tmp_path):
    (path := tmp_path / "words.yaml").write_text("ping: New.")
    assert lab.load_variant("v", str(path)).tools["ping"].description == "New."
    with pytest.raises(rl.InputError, match="load_variant"):
        lab.variant("v", path)
    path.write_text("ping: New.\npong: To do: this.")
    with pytest.raises(rl.InputError, match=r"words\.yaml, line 2"):
        lab.load_variant("v", path)
