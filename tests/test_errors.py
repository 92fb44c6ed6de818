import pytest

from ctrflow.errors import suggest

NAMES = ["price", "user_id", "ad", "C1", "site_domain", "learning_rate", "timestamp", "gate"]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("prize", "price"), ("UserID", "user_id"), ("gaet", "gate"), ("lerning-rat", "learning_rate"), ("AD", "ad")],
)
def test_a_near_spelling_is_named(typed, meant):
    assert suggest(typed, NAMES) == f" Did you mean '{meant}'?"


@pytest.mark.parametrize("typed", ["device", "user_age", "item_id", "id", "C2", "app_domain", "time", ""])
def test_another_word_is_not(typed):
    assert suggest(typed, NAMES) == ""
