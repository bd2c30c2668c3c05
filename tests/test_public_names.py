import reachlab as rl


def test_public_names_are_pinned():
    assert rl.__all__ == [
        "Backend",
        *("Case", "Comparison", "InputError", "Lab", "Model", "ModelError", "ProviderError", "ReachlabError"),
        *("Result", "Run"),
        *("Tool", "ToolError", "TransientError", "Variant", "read_cases", "read_tools", "write_cases"),
    ]
    assert [getattr(rl, name).__name__ for name in rl.__all__] == rl.__all__
