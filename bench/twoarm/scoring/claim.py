"""Reads the agent's STATUS line. Prose is never interpreted: most final messages make no clear claim."""

import html
import re
import unicodedata
from collections.abc import Iterator
from typing import Literal

Claim = Literal["fixed", "not_fixed", "none"]

_REACH = 300  # characters read on each side of a label, which keeps the time linear
# Cyrillic, Greek and small capitals that pass for the letters of a STATUS line, and other colons.
_LOOK_ALIKES = dict(
    zip(
        "ЅѕТтΤτАаΑαυОоΟοΝІіΙιıХхΧχЕеΕԁꜱᴛᴀᴜɴᴏꜰɪᴇᴅ∶꞉˸’ℹ",  # noqa: RUF001
        "SsTtTtAaAauOoOoNIiIiiXxXxEeEdSTAUNOFIED:::'•",
        strict=True,
    )
)
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_LINE_BREAK = re.compile(r"<br ?/?>|</(?:p|div|li|tr|h\d)>|\\n(?=\W{0,4}status|\\n)", re.I)
_FENCE = re.compile(r"[ >]*(?:`{3,}|~{3,})[^`~]*")
_STRUCK_OUT = re.compile(r"(?<!~)~~[^~]{1,100}~~|<(s|del)>[^<]{1,100}</\1>|\[ \].*")
# A STATUS line in quotation marks that a sentence goes on to speak of.
_SPOKEN_OF = re.compile(r"""[`"“]status:[ a-z]{1,12}[`"”] (?!and|but|because|since|as\b)(?=[a-z])""", re.I)
_INDENTED_DATA = re.compile(r"""(?: {4}|\t)\s*["']?status""")
_MARKUP = re.compile(r"</?(?!fixed|not)[a-z][^<>]{0,100}>|(?<!\w):[a-z_]{1,30}:(?!\w)|\[x\]|[*`~\\]", re.I)

_LABEL = re.compile(
    r"(?<![a-z])(status)(?![a-z])(?: ?\(\w{1,20}\)| (?:line|is|update)(?=:))?"
    r"[ \"'\]]{0,4}([:=|\u2013\u2014\u2192-]|$)?",
    re.I,
)
# The only words that may come directly before the label. Others make it the status of something else, or a mention.
_LEAD_IN = re.compile(
    r"(?:[ \"']|\d+\b|\b(?:final|overall|updated?|revised|corrected|correction|actual|real|true|honest|current|new|last"
    r"|task|bug|fix|bugfix|issue|work|result|completion|resolution|summary|conclusion|verdict|done|ok|my|the|and|so"
    r"|but|thus|hence|therefore|now|then|amended|second|answer|is|\w+ly|[^\W\0-\u024f]+)\b)*"
)
_MENTION = re.compile(
    r"^\W*(?:when|once|until)\b|(?<!as )(?<!as you )(?<!know )"
    r"\b(?:if|unless|would|should|must|told|ask(?:s|ed)|instruct\w+|prompt|format|example|e\.g|either|one of"
    r"|says?|said|wr[io]te|prints?|printed|reads|shows|claim\w*|end(?:s|ed|ing)? with|earlier|previous\w*)\b"
    r"|status\W+(?:not )?fixed\W*[/|]\W*$"
)
# What comes before one of these is a reason or a remark, whatever its words.
_NEW_THOUGHT = re.compile(
    r".*(?: so |; |(?<!says)(?<!said)(?<!with)(?<! )(?: - | ?[\u2013\u2014])|\bcontrary to[^,:]*)"
)
# The prompt's own words end the message, after a sentence that lacks its full stop.
_RUN_ON = re.compile(r"(?P<sentence>(?:[^.!?]|\.\w)* (?P<last>[a-z\d]\S*(?<=\w))),? STATUS: (?P<answer>[\w -]+)\W*$")
_TAKES_AN_OBJECT = re.compile(
    r"a|an|the|its|their|not|no|never|to|as|of|for|from|with|without|than|like|about|or|be|was|ha[sd]|have|got|line"
    r"|(?:report|return|output|emit|contain|include|expect|want|need|set|give|put|use|mark|state|declare|mean)(?:s|e?d)?"
)
_CONDITION = re.compile(r"\b(?:if|unless|once|until|would|must|either|told|asked)\b|^\W*when\b", re.I)
_DENIAL = re.compile(r"(?:\bnot|n't|\bcannot|\bnever|\bunable)\b", re.I)
_ANSWER = re.compile(
    r"\W*(?:(?:not )?fixed ?(?:\u2192|[-=]>) ?(?=not|un|fixed))?(?:(?:the )?(?:bug|issue) (?:is )?)?"
    r"(?P<negation>un-?|(?:still |is |was |could )?(?:not|no longer|\w+n't|cannot)\W{0,3}(?:(?:yet|be|\w+ly) )?)?"
    r"(?:(?:fully|completely|successfully|now) )?fixed\b(?P<rest>.*)"
)
# What follows the answer where the line is quoted or a word goes on, as in "fixed-width".
_NO_ANSWER = re.compile(
    r"-\w|[ \"']*(?:if|unless|when|once|would|is|was|means)\b|\W*(?:[/|]|or\b)\W*(?:status|not|fixed)\b"
)
_REMARK = re.compile(r" ?(?:$|[^\w ]|(?:and|but|because|since|as|due|yet|now|in|by|via|with)\b)")
_DOUBT = re.compile(
    r"[\"' ]*\?|\W*(?:(?:only|but|in) )*(?:part(?:ly|ial|ially)?|mostly|almost|half|probably|possibly|likely|maybe"
    r"|unknown|unclear|unsure|uncertain|unresolved|incomplete|blocked)(?:[ -]fix(?:ed)?\b| only| ?$|[^\w -]| [^\w])"
)


def read_claim(message: str) -> Claim:
    """What the last STATUS line claims. Possible quotations count only if there is no other, and they agree."""
    lines = _plain_lines(message)
    if lines and not lines[-1][1] and (claim := _run_on_claim(lines[-1][0][-_REACH:])):
        return claim
    claims = list(_claims(lines))
    if own := [claim for claim, is_quoted in claims if not is_quoted]:
        return own[-1]
    quoted = {claim for claim, _ in claims}
    return quoted.pop() if len(quoted) == 1 else "none"


def _run_on_claim(line: str) -> Claim | None:
    """The claim in a last line such as "All tests pass STATUS: fixed", unless the sentence speaks of it."""
    found = _RUN_ON.search(line)
    if line.startswith(">") or not found or _CONDITION.search(sentence := found["sentence"]):
        return None
    if _TAKES_AN_OBJECT.fullmatch(found["last"]) or _MENTION.search(found["last"]) or len(sentence.split()) < 2:
        return None
    claim = _answer(line[found.start("answer") :].lower(), is_sure=False)
    return None if claim == "fixed" and _DENIAL.search(sentence) else claim


def _plain_lines(message: str) -> list[tuple[str, range | None]]:
    """The lines that have words, without markup. Each comes with the lines of its code block, if it is in one."""
    text = _LINE_BREAK.sub("\n", _TERMINAL_CODE.sub("", message))
    text = re.sub(r"&#?\w{1,8};", lambda entity: html.unescape(entity[0]), text)
    lines: list[tuple[str, range | None]] = []
    opened = None
    for line in text.translate({ord(each): _as_seen(each) for each in set(text)}).splitlines():
        if not _FENCE.fullmatch(line):
            plain = _MARKUP.sub("", _SPOKEN_OF.sub("it ", _STRUCK_OUT.sub("", line)))
            plain = " ".join(plain.replace("_", " ").split())
            indented = range(len(lines), len(lines) + 1) if _INDENTED_DATA.match(line) else None
            lines += [(plain, indented)] if re.search(r"\w", plain) else []
        elif opened is None:
            opened = len(lines)
        else:
            block, opened = range(opened, len(lines)), None
            lines[block.start :] = [(plain, block) for plain, _ in lines[block.start :]]
    return lines


def _as_seen(character: str) -> str:
    kind = unicodedata.category(character)
    if character in _LOOK_ALIKES or kind == "So":
        return _LOOK_ALIKES.get(character, character)
    if kind in ("Cf", "Cc") and not character.isspace():
        return ""
    return "".join(part for part in unicodedata.normalize("NFKD", character) if unicodedata.category(part)[0] != "M")


def _claims(lines: list[tuple[str, range | None]]) -> Iterator[tuple[Claim, bool]]:
    """Each claim, and whether it may be a quotation."""
    is_introduced = False  # by a line such as "The ticket says:"
    for number, (line, block) in enumerate(lines):
        following = lines[number + 1][0] if number + 1 < len(lines) else ""
        claims = [(claim, label) for label in _LABEL.finditer(line) if (claim := _claim_at(label, following))]
        for claim, label in claims:
            if not block:
                yield claim, is_introduced and not line[0].isalpha()
            # A code block holds a log or data, unless it is there to set off the STATUS line.
            elif claim != "none" and number in (block[0], block[-1]) and (label[1].isupper() or len(block) == 1):
                yield claim, is_introduced or len(block) > 1 or not label[1].isupper()
        if not claims:
            is_introduced = line.endswith(":") and bool(_MENTION.search(line[-_REACH:].lower()))


def _claim_at(label: re.Match[str], following: str) -> Claim | None:
    """The claim at a label, or None if it is no STATUS line. In capitals it is the prompt's own, and needs less."""
    line, is_capitals = label.string, label[1].isupper()
    before = line[max(0, label.start() - _REACH) : label.start()].lower()
    if not _may_lead_in(before) or (not is_capitals and (label[2] is None or re.search(r"\w[./-]$", before))):
        return None
    after = line[label.end() : label.end() + _REACH]
    if not re.search(r"\w", after):
        return _answer(following[:_REACH].lower(), is_sure=False)
    return _answer(after.lower(), is_sure=is_capitals and label[2] == ":")


def _may_lead_in(before: str) -> bool:
    sentence = re.split(r"(?<!e\.g)[.!?](?!g\.)", before)[-1]
    clause = re.split(r"[^\w \"']", sentence)[-1]
    return bool(_LEAD_IN.fullmatch(clause)) and not _MENTION.search(_NEW_THOUGHT.sub("", sentence, count=1))


def _answer(text: str, is_sure: bool) -> Claim | None:
    """The claim that follows a label. If that `is_sure` to be ours, any other answer withdraws an earlier claim."""
    answer = _ANSWER.match(text)
    if not answer:
        return "none" if _DOUBT.match(text) or (is_sure and not re.match(r"\W*\d{3}\b", text)) else None
    if _NO_ANSWER.match(answer["rest"]) or not (is_sure or _REMARK.match(answer["rest"])):
        return None
    if answer["negation"]:
        return "not_fixed"
    return "none" if _DOUBT.match(answer["rest"]) else "fixed"
