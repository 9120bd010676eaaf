import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hand_bench import HandBenchError, Schema, get_schema
from hand_bench.schemas import FINGERS, SCHEMAS, parse_side, split_label_words


def test_sizes_and_finger_order():
    assert {name: len(schema) for name, schema in SCHEMAS.items()} == {
        "parts": 34,
        "parsing": 33,
        "finger": 14,
        "sided": 13,
        "sideless": 7,
        "sides": 3,
        "hand": 2,
    }
    parts = ["thumb", "palm", "index", "middle", "ring", "pinky"]
    expected = ["background", "person"] + [f"{side}_{part}" for side in ("left", "right") for part in parts]
    assert list(get_schema("finger").names) == expected


def test_rhd_numbers_fingers_from_the_tip():
    assert [get_schema("parts").names[i] for i in (1, 2, 4, 17, 18, 33)] == [
        "person",
        "left_thumb_tip",
        "left_thumb_base",
        "left_palm",
        "right_thumb_tip",
        "right_palm",
    ]


def test_parsing_joins_person_to_background():
    ids = np.arange(34)
    assert get_schema("parts").merge(ids, "parsing").tolist() == np.maximum(ids - 1, 0).tolist()


def test_only_unambiguous_merges_exist():
    merges = {(a, b) for a, b in itertools.permutations(SCHEMAS, 2) if SCHEMAS[a].merges_to(b)}
    assert merges == {
        *(("parts", other) for other in ("parsing", "finger", "sided", "sideless", "sides", "hand")),
        *itertools.product(("parsing", "finger"), ("sided", "sideless", "sides", "hand")),
        *(("sided", other) for other in ("sideless", "sides", "hand")),
        ("sideless", "hand"),
        ("sides", "hand"),
    }
    with pytest.raises(HandBenchError, match="does not merge"):
        get_schema("parsing").merge(np.zeros(1, np.uint8), "finger")


def test_mirror_swaps_sides_and_keeps_ignored_pixels():
    finger = get_schema("finger")
    mask = np.array(
        [[finger.names.index(name) for name in ("left_thumb", "background", "right_palm")] + [255]]
    )
    flipped = finger.mirror(mask)
    assert flipped[0, 0] == 255
    assert [finger.names[i] for i in flipped[0, 1:]] == ["left_palm", "background", "right_thumb"]
    assert np.array_equal(finger.mirror(flipped), mask)


@pytest.mark.parametrize("target", SCHEMAS)
def test_mirroring_and_merging_commute(target):
    parts, mask = get_schema("parts"), np.arange(34)[None]
    assert np.array_equal(
        parts.merge(parts.mirror(mask), target), SCHEMAS[target].mirror(parts.merge(mask, target))
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_own_schema_with_a_merge(tmp_path, encoding):
    fields = {
        "names": ["background", "glöve"],
        "merges": {"hand": {"background": "background", "glöve": "hand"}},
    }
    (tmp_path / "gloves.json").write_text(json.dumps(fields, ensure_ascii=False), encoding=encoding)
    schema = get_schema(tmp_path / "gloves.json")
    assert (schema.name, schema.names) == ("gloves", ("background", "glöve"))
    assert schema.merge(np.array([1, 0, 255]), "hand").tolist() == [1, 0, 255]
    assert get_schema(schema.to_json()) == schema


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: get_schema("fingers"), "Did you mean 'finger'"),
        (lambda: Schema("x", ["a", "a"]), "each with its own name"),
        (lambda: Schema("x", ["a", "b"], mirror_pairs=[["a", "c"]]), "mirror_pairs is a list"),
        (lambda: Schema("x", ["a", "b"], mirror_pairs=["a", "b"]), "mirror_pairs is a list"),
        (lambda: Schema("x", ["a", "b", "c"], mirror_pairs=["ab", "bc"]), "only once"),
        (lambda: get_schema({"name": "finger", "names": ["a", "b"]}), "Rename it"),
    ],
)
def test_invalid_schema_raises(make, message):
    with pytest.raises(HandBenchError, match=message):
        make()


@pytest.mark.parametrize(
    "names",
    [
        ("LeftHand", "RightHand"),
        ("lefthand", "righthand"),
        ("hand.L", "hand.R"),
        ("LThumb", "RThumb"),
        ("lhand", "rhand"),
        ("LH", "RH"),
        ("left_thumb", "r_thumb"),
        ("Hand (left)", "Hand (right)"),
        ("handL", "handR"),
        ("lring", "rring"),
        ("L1", "R1"),
        ("leftmitten", "rightmitten"),
    ],
)
def test_side_spellings_are_paired(names):
    schema = Schema("own", ["__background__", *names, "Ring", "arm"])
    assert schema.swap_table[:5].tolist() == [0, 2, 1, 3, 4]


@pytest.mark.parametrize(
    "names",
    [
        ["mano_izquierda", "mano_derecha"],
        ["左手", "右手"],
        ["left_hand"],
        ["left_hand", "right_hand", "links", "rechts"],
        ["left_hand", "lhand", "right_hand"],
    ],
)
def test_schema_whose_pairs_are_not_known_is_never_mirrored(names):
    schema = Schema("own", ["background", *names])
    assert not schema.can_mirror
    with pytest.raises(HandBenchError, match="mirror_pairs"):
        schema.mirror(np.zeros((1, 1), np.uint8))


@pytest.mark.parametrize(
    ("names", "fields", "expected"),
    [
        (["fondo", "mano"], {}, [1]),
        (["background", "hand", "object", "arm"], {}, [1]),
        (["background", "left_glove", "right_glove"], {}, [1, 2]),
        (["fondo", "mano", "taza"], {}, []),
        (["fondo", "taza", "mano"], {"hand_classes": ["mano"]}, [2]),
        (["f", "t", "m"], {"merges": {"hand": {"f": "background", "t": "background", "m": "hand"}}}, [2]),
        (["f", "t", "m"], {"merges_from": {"hand": {"background": "f", "hand": "m"}}}, [2]),
    ],
)
def test_hand_ids_are_stated_by_the_schema_and_survive_storing(names, fields, expected):
    schema = Schema("own", names, **fields)
    assert schema.hand_ids == get_schema(schema.to_json()).hand_ids == expected
    if not expected:
        with pytest.raises(HandBenchError, match="hand_classes"):
            schema.check_has_hands()


def test_schema_stored_without_hand_classes_keeps_its_foreground_as_hands():
    stored = Schema("own", ["fondo", "person", "palma", "dedos"]).to_json()
    del stored["hand_classes"]
    assert get_schema(stored).hand_ids == [2, 3]
    assert [len(schema.hand_ids) for schema in SCHEMAS.values()] == [32, 32, 12, 12, 6, 2, 1]


def test_listed_pairs_swap_and_are_stored():
    names = ["fondo", "izquierda", "derecha", "taza", "left_arm", "right_arm"]
    stored = json.dumps(Schema("manos", names, mirror_pairs=[["izquierda", "derecha"]]).to_json())
    assert get_schema(json.loads(stored)).swap_table[:6].tolist() == [0, 2, 1, 3, 5, 4]
    assert get_schema(Schema("cups", ["background", "cup"], mirror_pairs=[]).to_json()).can_mirror
    assert all(schema.can_mirror for schema in SCHEMAS.values())


@given(
    side=st.sampled_from(["left", "right"]),
    part=st.sampled_from([*FINGERS, "palm", "hand"]),
    short=st.booleans(),
    separator=st.sampled_from(["", " ", "_", "-", "."]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    order=st.sampled_from([1, -1]),
)
def test_every_spelling_of_a_label_has_the_same_words(side, part, short, separator, case, order):
    label = separator.join(map(case, [side[0] if short else side, part][::order]))
    assert split_label_words(label) == split_label_words(f"{side}_{part}")
    assert parse_side(label) == side


@pytest.mark.parametrize("label", ["ring", "label", "finger", "little", "bright", "left_or_right"])
def test_other_words_name_no_side(label):
    assert parse_side(label) is None


@given(st.permutations(SCHEMAS["finger"].names), st.lists(st.sampled_from([*range(14), 255]), min_size=1))
def test_mirroring_an_own_schema_undoes_itself_and_commutes_with_merging(names, ids):
    own, mask = Schema("own", names, merges=SCHEMAS["finger"].merges), np.array([ids], np.uint8)
    assert np.array_equal(own.mirror(own.mirror(mask)), mask)
    assert np.array_equal(
        own.merge(own.mirror(mask), "sides"), SCHEMAS["sides"].mirror(own.merge(mask, "sides"))
    )


def test_built_in_schemas_merge_into_an_own_one():
    merge = {name: "thumb" if "thumb" in name else "background" for name in get_schema("finger").names}
    own = get_schema({"name": "thumbs", "names": ["background", "thumb"], "merges_from": {"finger": merge}})
    assert np.flatnonzero(get_schema("parts").merge(np.arange(34), own)).tolist() == [2, 3, 4, 18, 19, 20]
    assert get_schema("finger").merge(np.array([8, 9]), own.to_json()).tolist() == [1, 0]
    assert not get_schema("sides").merges_to(own)
    with pytest.raises(HandBenchError, match="Rename it"):
        get_schema(Schema("hand", ["bg", "hand"]))
