"""Each usual mistake gives the clean file's result, or a message with its cause and line."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from muster.documents.job_file import job_in
from muster.documents.yaml_tree import parse
from muster.errors import BadInput

JSON = """\
{
  "name": "web",
  "count": 2,
  "command": ["echo", "hi"],
  "env": {
    "A": "http://x/*y*/",
    "B": 1
  },
  "time": "1h"
}
"""
YAML = """\
name: web
count: 2
command: [echo, hi]
env:
  A: x
  B: "y"
time: 1h
"""
COMMENT = "a comment starts with #"
CURLY = "replace the curly quotes"
UNCLOSED_QUOTE = "a quote on this line is not closed"
NO_KEY = "expected 'key: value' or '- item'"


def read(text, encoding="utf-8"):
    return [job_in(document) for document in parse(text.encode(encoding), "job")]


def refusal(text, encoding="utf-8"):
    with pytest.raises(BadInput) as error:
        read(text, encoding)
    return error.value.message


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("right", "typed"),
    [
        ('{\n  "name', '// a "job\n{\n  "name'),
        ('{\n  "name', '\ufeff/* a job\n * by: ann\n */\n{\n  "name'),
        ("2,", "2, // two"),
        ("2,", "2 /* two */,"),
        ("2,", "2, # two"),
        ('"B": 1', '"B": 1 // one'),
        ('"B": 1', '// "C": 3,\n"B": 1'),
        ('"hi"]', '\n// "ho",\n"hi"]'),
        ('"hi"]', '/* "ho", */ "hi"]'),
        ('"1h"\n}\n', '"1h"\n} // the end'),
        ('"hi"]', '"hi",]'),
        ('"1h"', '"1h",'),
        ('"', "'"),
        ("  ", "\t"),
    ],
)
def test_json_with_a_harmless_slip_gives_the_clean_result(right, typed, newline):
    assert right in JSON
    assert read(JSON.replace(right, typed).replace("\n", newline)) == read(JSON)


def test_comments_in_json_leave_line_numbers_as_they_were():
    assert refusal("/* a\nb */\n" + JSON.replace("count", "cuont")).startswith("job:5: cuont")


@pytest.mark.parametrize(
    ("clean", "right", "typed", "message"),
    [
        (JSON, "2,", "2", "3: a comma is missing after 2"),
        (JSON, "2,", "2 // two", "3: a comma is missing after 2"),
        (JSON, '"echo",', '"echo"', '4: a comma is missing after "echo"'),
        (JSON, "  },", "  }", "8: a comma is missing after }"),
        (JSON, "2,", "2,,", "3: there is a comma too many"),
        (JSON, '"1h"\n}', '"1h"\n},', "10: remove the comma"),
        (JSON, '"count":', '"count" =', '3: a colon is missing after "count"'),
        (JSON, '"web",', "'web', // its name", f"2: {COMMENT}"),
        (JSON, '"web"', '"web\u201d', f"2: {CURLY}"),
        (JSON, '"web"', '"web', f"2: {UNCLOSED_QUOTE}"),
        (JSON, '"1h"', '"1h', f"9: {UNCLOSED_QUOTE}"),
        (JSON, '"hi"', '"say "hi""', "4: a quote is missing, or one inside the text"),
        (JSON, '"hi"', '"C:\\dir"', "4: in double quotes a backslash starts an escape"),
        (JSON, '"hi"]', '"hi"', "4: the [ here has no closing ]"),
        (JSON, '"hi"]', '"hi"}', "4: the [ here has no closing ]"),
        (JSON, "  },", "", "5: the { here has no closing }"),
        (JSON, "  },", "  ,", "5: the { here has no closing }"),
        (JSON, '"1h"\n}', '"1h"', "1: the { here has no closing }"),
        (JSON, '"1h"\n}', '"1h"\n}}', "10: this } closes nothing"),
        (JSON, '"1h"\n}', '"1h"\n}\n{}', "11: several entries go in one list"),
        (YAML, "name", "// a job\nname", f"1: {COMMENT}"),
        (YAML, "name", "/* a\n * b\n * by: ann\n */\nname", f"1: {COMMENT}"),
        (YAML, "count", "/* a\nb */\ncount", f"2: {COMMENT}"),
        (YAML, '"y"', '"y" // a note', f"6: {COMMENT}"),
        (YAML, "hi]", "hi] // a note", f"3: {COMMENT}"),
        (YAML, "[echo, hi]", '"echo hi', f"3: {UNCLOSED_QUOTE}"),
        (YAML, "[echo, hi]", "'echo hi", f"3: {UNCLOSED_QUOTE}"),
        (YAML, "[echo, hi]", "'echo it's'", "3: a quote is missing, or one inside the text"),
        (YAML, "[echo, hi]", '"echo" hi', "3: text follows the closing quote"),
        (YAML, "[echo, hi]", "[ -f x ] && y", "3: text follows the closing quote or bracket"),
        (YAML, "[echo, hi]", '["echo" "hi"]', '3: a comma is missing after "echo"'),
        (YAML, "[echo, hi]", "\n-echo\n-hi", f"4: {NO_KEY}"),
        (YAML, "hi]", "hi", "3: the [ here has no closing ]"),
        (YAML, "hi]", "hi]]", "3: this ] closes nothing"),
        (YAML, '"y"', '"y",', "6: remove the comma"),
        (YAML, "  B", "\tB", "6: indent with spaces, not tabs"),
        (YAML, "  B", "   B", "6: this line's indentation"),
        (YAML, "  B", " B", "6: this line's indentation"),
        (YAML, "name: ", "name:", f"1: {NO_KEY}"),
        (YAML, "count: ", "count = ", f"2: {NO_KEY}"),
        (YAML, "A: x", "A: a: b", "5: a value that holds ': ' must be in quotes"),
        (YAML, "A: x", "A: *.py", "5: a value that starts with '*' must be in quotes"),
    ],
    ids=lambda text: {JSON: "json", YAML: "yaml"}.get(text, text[:20]),
)
def test_a_slip_is_named_with_its_line(clean, right, typed, message):
    text = clean.replace(right, typed)
    assert refusal(text).startswith(f"job:{message}")
    assert refusal(text.replace("\n", "\r\n"), "utf-8-sig").startswith(f"job:{message}")


@pytest.mark.parametrize(
    ("clean", "right", "typed", "line", "cause"),
    [
        (YAML, "count", "// count", 2, COMMENT),
        (YAML, "2", "2 // two", 2, COMMENT),
        (YAML, "1h", "1h /* at most */", 7, COMMENT),
        (JSON, '"web"', "\u201cweb\u201d", 2, CURLY),
        (JSON, '"count"', "\u201ccount\u201d", 3, CURLY),
    ],
    ids=range(5),
)
def test_a_slip_that_is_valid_yaml_is_named_if_it_spoils_the_job(clean, right, typed, line, cause):
    message = refusal(clean.replace(right, typed))
    assert message.startswith(f"job:{line}: ")
    assert cause in message


def test_a_slip_is_named_in_utf_16_too():
    assert refusal(JSON.replace("2,", "2"), "utf-16") == "job:3: a comma is missing after 2"


def test_a_comma_after_an_unquoted_value_is_pointed_out():
    assert refusal(YAML.replace("2", "2,")).endswith("remove the ',' at its end")


@pytest.mark.parametrize(
    "value",
    [
        "python -c 'print(7 // 2)'",
        "ls /* /tmp/*/",
        "//host/share",
        "http://x//y",
        "a \u201cb\u201d",
        "\u201cb\u201d",
        "expr 7 // 2",
    ],
)
def test_text_that_only_resembles_a_slip_is_kept(value):
    assert read(YAML.replace("A: x", f"A: {value}"))[0].env["A"] == value
    assert read(f"{{name: a, command: {value}}}")[0].command == value


@given(
    st.sampled_from([JSON, YAML]),
    st.integers(0, len(JSON)),
    st.integers(0, 6),
    st.text("\t\r\n\x85 :-[]{}&*!|>'\"#,?/x\\\u201c", max_size=6),
)
@example(YAML, 0, len(YAML), "\u2028[")
def test_any_slip_gives_jobs_or_one_line_of_message(clean, at, removed, typed):
    try:
        outcome = str(len(read(clean[:at] + typed + clean[at + removed :])))
    except BadInput as error:
        outcome = error.message
    assert "\n" not in outcome
