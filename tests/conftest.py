import pytest
from hypothesis import settings

from tests.tiny_models import save_tiny

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or writes the user's store."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RECGAP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny"
    save_tiny("gpt2", folder)
    return folder


@pytest.fixture
def prompt_rows():
    """Twelve prompts of two lengths."""
    names = ["Mary", "John", "Paul", "Anna", "Mark", "Lucy", "Adam"]
    return [
        {"clean": f"{opening} {a} and {b} met, {b} spoke to", "correct": f" {a}", "incorrect": f" {b}"}
        for opening in ("When", "And then when")
        for a, b in zip(names, names[1:], strict=False)
    ]
