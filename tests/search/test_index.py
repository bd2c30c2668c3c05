"""Tool search, on the real embedding model."""

from pathlib import Path

import numpy as np
import pytest

import reachlab as rl
from reachlab.core.errors import InputError, ModelError
from reachlab.search import embedding
from reachlab.search.index import build_index

LOOKALIKES = Path(__file__).parents[2] / "tool_specs" / "lookalikes.yaml"
CHINESE_TOOLS = {
    "t1": "查询一个城市的天气预报，包括气温和降雨。",
    "t2": "查询两种货币之间的汇率。",
    "t3": "把文件压缩成一个压缩包。",
    "t4": "查询上市公司的股票价格。",
    "t5": "Send an email to a contact.",
}


def get_names(tools):
    return [tool.name for tool in tools]


@pytest.mark.parametrize(
    ("query", "expected"),
    [("convert money", "get_rate"), ("do I need an umbrella?", "get_weather"), ("unzp it", "unpack_files")],
)
def test_search_matches_by_embedding_and_by_keyword(lab, query, expected):
    lab.load(LOOKALIKES)
    results = lab.search(query, k=2, variant="precise")
    assert len(results) == 2
    assert expected in get_names(results)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("明天北京天气怎么样", "t1"),
        ("100 USD 的汇率是多少", "t2"),
        ("帮我压缩这些照片", "t3"),
        ("苹果的股价", "t4"),
    ],
)
def test_chinese_query_finds_expected_tool(lab, query, expected):
    lab.load(CHINESE_TOOLS)
    assert get_names(lab.search(query, k=1)) == [expected]


def test_examples_and_parameters_are_indexed(lab):
    lab.load(LOOKALIKES)
    lab.load([{"name": "zq", "parameters": {"isbn": {"type": "string"}}}, {"name": "xk"}])
    assert "zq" in get_names(lab.search("isbn", k=2))
    assert get_names(lab.search("my parcel is late", k=1)) != ["xk"]
    lab.tool(rl.Tool(name="xk", examples=["Where is my package?", "Track a delivery"]))
    assert get_names(lab.search("my parcel is late", k=1)) == ["xk"]


def test_renamed_tool_is_returned_under_its_registered_name(lab):
    lab.load(CHINESE_TOOLS)
    lab.variant("named", {"t3": {"name": "zip_folder"}})
    assert get_names(lab.search("zip a folder", k=1, variant="named")) == ["t3"]


def test_search_handles_small_registries_and_rejects_invalid_arguments(lab):
    assert lab.search("anything") == []
    lab.load({"a": "", "b": ""})
    assert sorted(get_names(lab.search("?\ud800" * 10_000, k=9))) == ["a", "b"]
    with pytest.raises(InputError, match="positive integer"):
        lab.search("a", k=0)
    with pytest.raises(InputError, match="query must be a non-empty string"):
        lab.search(" ")


def test_disk_cache_limits_embedding_to_new_texts(monkeypatch, tmp_path):
    monkeypatch.setattr(embedding, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(embedding, "_memory_cache", {})
    tools = rl.read_tools(LOOKALIKES)
    build_index(tools)
    embedding._memory_cache.clear()
    embedded_texts, compute_embeddings = [], embedding._compute_embeddings
    monkeypatch.setattr(
        embedding,
        "_compute_embeddings",
        lambda texts: embedded_texts.extend(texts) or compute_embeddings(texts),
    )
    build_index([tools[0].model_copy(update={"description": "New."}), *tools[1:]])
    assert embedded_texts == ["get weather: New."]


def test_corrupt_cache_does_not_change_embeddings(monkeypatch, tmp_path):
    expected = embedding.embed_texts(["some words"])
    monkeypatch.setattr(embedding, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(embedding, "_memory_cache", {})
    embedding.embed_texts(["other words"])
    next(tmp_path.glob("vectors-*")).write_bytes(b"not a database" * 100)
    assert np.allclose(embedding.embed_texts(["some words"]), expected, atol=1e-5)


def test_download_error_names_the_model_and_cause(monkeypatch):
    def fail_download(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    with pytest.raises(ModelError, match=r"MiniLM.*no route"):
        embedding._load_model.__wrapped__()
