"""The tasks in plain English: IOI, Greater-Than and Acronym. The paper has them on GPT-2 small."""

from collections.abc import Callable
from functools import cache, partial
from string import ascii_uppercase

import numpy as np

from recgap_core.errors import RecgapError, about
from recgap_core.models.checkpoint import decoder
from recgap_core.models.pretrained import ALIASES, LanguageModel, open_model
from recgap_core.tasks.prompts import Answers, Tokens
from recgap_core.tasks.sampling import WORDS, Design, first_is_correct, one_of
from recgap_core.tasks.task import N_DONORS, Task, published_reference

# All have 15 tokens, so a split runs as one batch. The names' positions vary.
TEMPLATES = (
    "Then, {0} and {1} went to the {place}. {2} gave a {thing} to",
    "After {0} and {1} had gone to the {place}, {2} gave a {thing} to",
    "While {0} and {1} were working at the {place}, {2} gave a {thing} to",
    "When {0} and {1} arrived at the {place}, {2} quickly handed a {thing} to",
    "When {0} and {1} got a {thing} at the {place}, {2} gave it to",
    "Today {0} and {1} found a {thing} at the {place}. {2} gave it to",
    "Later, {0} and {1} were at the {place}. {2} brought a {thing} to",
    "One day {0} and {1} visited the {place}, and {2} sold a {thing} to",
    "At the {place}, {0} and {1} had lunch. {2} passed a {thing} to",
    "The {place} was very busy when {0} met {1}. {2} gave a {thing} to",
)
FEWEST_WORDS = 10  # of each kind


@cache  # opening hashes the weights
def _gpt2() -> LanguageModel:
    return open_model("gpt2")


def language_task(name: str, n_prompts: int, model: LanguageModel | None = None) -> Task:
    """The reference circuits are GPT-2's, so another model has none."""
    model = model or _gpt2()
    checkpoint, decode, (sampled_as, make) = model.checkpoint, decoder(model.tokenizer), DESIGNS[name]
    with about(f"{name} cannot run on {checkpoint.name}"):
        design = make(model)
        design.sample(np.random.RandomState(0), 100)
    splits = design.splits(sampled_as, n_prompts)
    is_gpt2 = ALIASES.get(checkpoint.name, checkpoint.name) == ALIASES["gpt2"]
    reference = published_reference(sampled_as.removesuffix("-mixed"), "gpt2", checkpoint.config) if is_gpt2 else None
    return Task(name, checkpoint, splits, reference, decode, decode, fresh=partial(design.fresh, sampled_as, splits))


def encode(model: LanguageModel, texts: list[str], is_prompt: bool = True) -> Tokens:
    """A prompt gets a BOS if the tokenizer itself adds one."""
    probe = model.tokenizer.encode("a")
    bos = probe.ids[: is_prompt * probe.special_tokens_mask[0]]
    rows = [bos + each.ids for each in model.tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
    if len(set(map(len, rows))) > 1:
        raise RecgapError(f"its tokenizer gives texts such as {texts[0]!r} unequal lengths")
    return np.array(rows)


def spelled(model: LanguageModel, words: list[str], n_tokens: int = 1) -> dict[str, list[int]]:
    """The words that take so many tokens after a space, with those tokens."""
    start = encode(model, ["the"], is_prompt=False).size
    encoded = model.tokenizer.encode_batch_fast([f"the {word}" for word in words], add_special_tokens=False)
    fitting = {
        word: each.ids[start:] for word, each in zip(words, encoded, strict=True) if len(each) == start + n_tokens
    }
    if len(fitting) < FEWEST_WORDS:
        raise RecgapError(f"its tokenizer spells too few words such as {words[0]!r} in {n_tokens} tokens")
    return fitting


def ioi(model: LanguageModel) -> Design:
    names, places, things = (spelled(model, WORDS[kind]) for kind in ("names", "places", "objects"))

    def sample(stream: np.random.RandomState, n: int) -> tuple[Tokens, Answers]:
        pairs = [stream.choice(list(names), 2, replace=False) for _ in range(n)]
        scenes = zip(pairs, stream.choice(list(places), n), stream.choice(list(things), n), strict=True)
        texts = [TEMPLATES[0].format(a, b, b, place=place, thing=thing) for (a, b), place, thing in scenes]
        return encode(model, texts), first_is_correct(np.array([names[a] + names[b] for a, b in pairs]))

    return Design(sample)


def mixed_ioi(model: LanguageModel, flips: bool = False) -> Design:
    """Both orders of the names. A donor has three other names, or `flips` the repeated one to the other."""
    words = [spelled(model, WORDS[kind]) for kind in ("names", "places", "objects")]
    names, places, things = (np.ravel(list(each.values())) for each in words)
    (name, *_), (place, *_), (thing, *_) = words
    forms = encode(model, [template.format(name, name, name, place=place, thing=thing) for template in TEMPLATES])

    def sample(stream: np.random.RandomState, n: int) -> tuple[Tokens, Answers]:
        tokens, first = forms[stream.randint(len(forms), size=n)], stream.randint(len(names), size=n)
        answers = names[np.column_stack([first, first + stream.randint(1, len(names), size=n)]) % len(names)]
        opening = np.where(stream.rand(n, 1) < 0.5, answers, answers[:, ::-1])
        tokens[tokens == names[0]] = np.column_stack([opening, answers[:, 1]]).ravel()
        for choices in (places, things):
            tokens[tokens == choices[0]] = stream.choice(choices, n)
        return tokens, first_is_correct(answers)

    def donate(stream: np.random.RandomState, tokens: Tokens) -> Tokens:
        donors, is_name = tokens.copy(), np.isin(tokens, names)
        own = tokens[is_name].reshape(-1, 3)
        if flips:
            own[:, 2] = own[:, 0] + own[:, 1] - own[:, 2]
        else:
            is_used = (own[..., None] == names).any(axis=1)
            own = names[(stream.rand(*is_used.shape) + is_used).argsort(axis=1)[:, :3]]
        donors[is_name] = own.ravel()
        return donors

    return Design(sample, donate, n_donors=1 if flips else N_DONORS)


def greater_than(model: LanguageModel) -> Design:
    endings = encode(model, [f"{ending:02}" for ending in range(100)], is_prompt=False)
    if endings.shape[1] > 1:
        raise RecgapError("its tokenizer has no tokens of two digits")
    in_two = spelled(model, [str(year) for year in range(1100, 1800) if 2 <= year % 100 <= 98], n_tokens=2)
    years = [int(year) for year, (_, ending) in in_two.items() if ending == endings[int(year) % 100, 0]]

    def sample(choices: list[str], stream: np.random.RandomState, n: int) -> tuple[Tokens, Answers]:
        events, starts = stream.choice(choices, n), stream.choice(years, n)
        texts = [
            f"The {event} lasted from the year {start} to the year {start // 100}"
            for event, start in zip(events, starts, strict=True)
        ]
        later = np.arange(100) > starts[:, None, None] % 100
        options = np.broadcast_to(endings[:, 0], later.shape)
        return encode(model, texts), Answers(options, later, pooled=True, q_is_accuracy=True)

    events, more = (list(spelled(model, WORDS[kind])) for kind in ("events", "more_events"))
    return Design(partial(sample, events), sample_fresh=partial(sample, events + more))


def acronym(model: LanguageModel) -> Design:
    letters = encode(model, list(ascii_uppercase), is_prompt=False)[:, 0]
    choices, bos = list(spelled(model, WORDS["acronym_words"], n_tokens=2)), model.bos() or ()

    @cache
    def splits_into_letters(initials: str) -> bool:
        return model.tokenizer.encode(f"({initials}", add_special_tokens=False).tokens[1:] == list(initials)

    def sample(stream: np.random.RandomState, n: int) -> tuple[Tokens, Answers]:
        texts: list[str] = []
        while len(texts) < n:
            for words in stream.choice(choices, (n, 3)).tolist():
                initials = "".join(word[0] for word in words)
                if len(set(words)) == 3 and splits_into_letters(initials):
                    texts.append(f"The {' '.join(words)} ({initials}")
            if not texts:
                raise RecgapError("its tokenizer does not spell acronyms letter by letter")
        tokens = np.column_stack([np.full((n, len(bos)), bos, dtype=int), encode(model, texts[:n], is_prompt=False)])
        return tokens[:, :-1], one_of(letters, tokens[:, -3:])

    return Design(sample)


# By task: the name that seeds its prompts, and its design.
DESIGNS: dict[str, tuple[str, Callable[[LanguageModel], Design]]] = {
    "ioi": ("ioi", ioi),
    "ioi-mixed": ("ioi-mixed", mixed_ioi),
    "ioi-flipped": ("ioi-mixed", partial(mixed_ioi, flips=True)),
    "greater-than": ("greater-than", greater_than),
    "acronym": ("acronym", acronym),
}
