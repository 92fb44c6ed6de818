"""Free text to words and word pairs, in any script. Stored models depend on these rules, so they must not change."""

import numpy as np
import polars as pl

# Scripts that put no space between words. There a character counts as a word, and the pairs find the real ones.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTERS = rf"[\w--[{UNSPACED}]]+"
# A sign, such as ? or $ or an emoji, is a word too.
_WORD = rf"{_LETTERS}(?:'{_LETTERS})?|[^\s\p{{C}}]\p{{M}}*"
# Far more than a word needs. It spares the search the rest of a very long text.
_CHARACTERS_IN_A_WORD = 40


def split_words(texts: pl.Series, most: int) -> pl.Series:
    """Each text's first words, in lower case."""
    plain = texts.str.head(most * _CHARACTERS_IN_A_WORD).str.normalize("NFKC").str.to_lowercase()
    return plain.str.replace_all("’", "'", literal=True).str.extract_all(_WORD).list.head(most)


def words_and_pairs(lists: pl.Series) -> pl.DataFrame:
    """From `split_words` -> `text`, a place in `lists`, and `term`: each text's words, and then its pairs."""
    words = pl.Series(lists.to_arrow().flatten())
    texts = np.arange(len(lists)).repeat(lists.list.len().fill_null(0).to_numpy())
    firsts = np.flatnonzero(texts[:-1] == texts[1:])
    terms = pl.concat([words, words.gather(firsts) + " " + words.gather(firsts + 1)])
    texts = np.append(texts, texts[firsts])
    order = texts.argsort(kind="stable")
    return pl.DataFrame({"text": texts[order], "term": terms.gather(order)})
