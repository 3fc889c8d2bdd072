import pytest

from steercurve import SteeringVector
from steercurve.formats.provenance import provenance_findings
from steercurve.formats.vector_file import VectorFile

OLD, NEW = "a1" * 20, "b2" * 20


def findings(model_name, revision=None, /, model_type="llama", hint=None, **recorded):
    file = VectorFile(SteeringVector.from_raw({1: [1.0, 2.0]}, **recorded), "any", "", hint)
    return [finding.name for finding in provenance_findings(file, model_name, revision, model_type)]


@pytest.mark.parametrize(
    ("hint", "model_type", "expected"),
    [
        (None, "llama", []),
        ("unknown", "llama", []),
        ("llama", "llama", []),
        ("Llama", "llama", []),
        ("llama", "mistral", []),
        ("gptneox", "gpt_neox", []),
        ("gemma3", "gemma3_text", []),
        ("command-r", "cohere", []),
        ("qwen", "qwen2", []),
        ("qwen", "qwen3_moe", []),
        ("qwen", "llama", ["model"]),
        ("qwen2", "qwen3", ["model"]),
        ("gemma", "llama", ["model"]),
        ("gemma", "gemma2", ["model"]),
    ],
)
def test_an_architecture_is_compared_with_the_models_type(hint, model_type, expected):
    assert findings("org/name", model_type=model_type, hint=hint) == expected


def test_names_are_compared_without_owner_or_case():
    assert findings("meta-llama/llama-2-7b-chat-hf", hint="Llama-2-7b-chat-hf") == []
    assert findings("meta-llama/Llama-2-7b-hf", hint="Llama-2-7b-chat-hf") == ["model"]
    assert findings("Qwen/Qwen2.5-7B", hint="qwen2.5") == []
    assert findings("distilbert/distilgpt2", model_type="gpt2", hint="distilgpt2") == []
    assert findings("openai-community/gpt2", model="gpt2") == []
    assert findings("openai-community/gpt2-medium", model="gpt2") == ["model"]


def test_another_commit_is_a_finding_and_a_branch_or_short_hash_is_not():
    made = {"model": "org/name", "revision": OLD}
    assert findings("org/name", NEW, **made) == ["revision"]
    assert [findings("org/name", revision, **made) for revision in (OLD, OLD[:8], "main", None)] == [[]] * 4


def test_a_folders_name_raises_no_alarm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "copy").mkdir()
    assert findings("copy", model="org/name") == []
    assert findings("org/name", model="/elsewhere/checkpoint") == []
