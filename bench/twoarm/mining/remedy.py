"""Takes the remedy out of a text: the sentences that say where or how to mend a bug, and not what is wrong.

There are endless ways to tell a remedy and few to report a bug. So of an author's text only what has the form of a
report stays, in English, and only if `insides` finds none of the fix's code in it. An observed failure tells the rest.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain

from twoarm.mining.diffs import Diff
from twoarm.mining.insides import CODE_SPAN, QUOTED, Insides, Voice
from twoarm.mining.quotes import Quote, Texts, quote_in

UNSTATED = "Fix a bug"  # stands for a title that only tells the remedy
EXPECTATION = re.compile(r"\b(?:should|ought|must|(?<!the )expected)\b", re.I)


def _verbs(listed: str) -> str:
    """A pattern for these verbs, with or without an ending."""
    return rf"(?:{'|'.join(re.sub('[ey]$', '', verb) for verb in listed.split())})(?:[eyi]|[a-z]?(?:e?s|ed|ing))?\b"


# Verbs that always speak of code, those that mostly do, and all with which an author tells of an edit.
_CODING = "guard inline cast deep-?copy clone swap reorder initiali[sz]e await defer refactor rewrite factor hoist"
_HANDLING = """use call replace switch move wrap copy override store check change update reset clear cache pass set add
    remove introduce catch track convert rename close skip compare delegate route"""
_EDITING = f"""{_CODING} {_HANDLING} make reuse keep drop delete ensure validate detect let point strip apply build
    resolve split sort normali[sz]e restore bump extract simplify implement define compute take mark return stop avoid
    handle round treat parse read write escape encode decode filter flush release propagate forward include extend"""
_NAME = r"(?:`[^`]+`|\w+\(\)|\w+[_.]\w+|(?-i:[a-z]+[A-Z]\w+))"
_MECHANISM = re.compile(
    r"\b(?:regexp?|lookbehind|lookahead|guard|helper|chaining|prototype|mutex|sentinel|refcount|short-circuit|ternary"
    r"|early return|code ?path|fast ?path|call site|internal(?! server)|(?:floor|ceiling|integer) division"
    r"|(?<!infinite )(?<!endless )(?<!event )loop|(?<!environment )(?<!env )variable|the code|this line"
    r"|(?<=\w )(?<!to )(?<!should )(?<!not )(?<!n't )(?:check|condition|comparison|branch))(?:e?s)?\b",
    re.I,
)
_SOLUTION = re.compile(
    r"\b(?:the|a|one|my|this|easy|simple|possible|proposed|suggested|potential) (?:fix|solution|patch) "
    r"(?:is|was|would|could|should|might|will|here)\b(?! (?:be )?(?:appreciated|welcome|nice|great|needed))"
    r"|^(?:h\d\.)?\W*(?:(?:possible|proposed|suggested|potential|the) (?:fix|solution)|root cause"
    r"|(?:re)?solution)\W*(?:$|:)"
    rf"|\b(?:fix|solv|resolv|address|avoid|prevent)\w*\b[^.\n]{{0,80}}\bby (?:\w+ly |not |only |also )?"
    rf"(?=\w+ing\b){_verbs(_EDITING)}"
    r"|\bto (?:fix|solve|resolve|address) (?:this|it|that)\b|\b\w+ing\b[^.\n]{0,80} (?:fix|solv)es (?:this|it)\b"
    rf"|\bthis (?:commit|change|patch|pr|pull request|fix) (?:\w+ly |also )?{_verbs(_EDITING)}"
    r"|\b(?:now (?:it|we)|(?:it|we) now) (?:also |only )?(?:call|check|use|stop|skip|pass|store|track|wrap|compare)\w*"
    r"|\bthe (?:root )?cause is\b"
    # An order that names code, in a title. Further down it is more often a step to reproduce the bug.
    r"|(?:\A(?:[^\n]*?[.:;] )?|\b(?:should|could|needs? to) (?:just |simply |probably )?)[-* ]*"
    r"(?:use|call|replace|swap|switch|move|wrap|cast|copy|override|inline|store"
    rf"|defer|reorder|initiali[sz]e|check|guard|changed?)[sd]? (?:[^.\n]{{0,40}}\s)?{_NAME}",
    re.I | re.M,
)
_MOST_WORDS_OF_CODE = 2
_DIFF = re.compile(r"^```(?:diff|patch)\s*$|^@@ -\d+.* @@", re.M)
# A verb of editing with no ending, or any verb just before its object.
_ORDER = re.compile(
    r"(?:(?:also|instead|so|then|always|only|just|still|now|\w+ly),? )*"
    rf"(?:(?!\w+(?:[^s]s|ed|ing)\b){_verbs(_EDITING)}(?! (?:of|is|are|was|were)\b)"
    r"|(?!\w+ing\b|(?:fix|rais|throw|reject|accept|show|report|warn|allow|prevent|preserv|respect|honou?r)\w*"
    r"|(?:in|on|at|to|by|as|if|so|or|is|of|and|but|for|now|all|was|with|when|then|from|once|only|both|even|like|after"
    r"|since|while|given|where|until|under|before|without|because|although|unlike|inside|during|otherwise|\w+ly)\b)"
    r"[a-z]+ (?:an?|the|this|it|them|those)\b)",
    re.I,
)
_CONDITION = re.compile(r"\A(?:Once|When|If|After|Before|For|On|In) [^,]+, ")
_AUTHORS_DOING = re.compile(
    r"\b(?:let's|we (?:can|need|must|have to|also)|I(?:'ve| have)?(?: also)? \w+ed|instead,|while here)|^fix(?:ed)?:"
    rf"|\b(?:should|must) (?:be )?{_verbs(_CODING)}|\bwe should\b"
    r"|^\w+ing\b.* (?:makes|lets|keeps|avoids|allows|ensures|preserves) "
    rf"|\b(?:we now|now we)\b|\bnow (?:\w+ly |also )?{_verbs(_CODING + ' ' + _HANDLING)}",
    re.I,
)
_SEEN = "raise throw return reject accept receive show print report fail warn give yield support work"
_NOW_BEHAVES = re.compile(rf"\bnow (?:\w+ly |also )?{_verbs(_SEEN)}")
_EXPLANATION = re.compile(
    rf"[,;]?\s+(?:by (?:\w+ly |not |only |also |always )?(?=\w+ing\b){_verbs(_EDITING)}|via\s+{_NAME}|because\s"
    rf"|(?<=;\s)(?=[^;]*\snow\s)|(?<=\w\s)to (?:use|raise|return|throw|call) (?=.* instead of ))",
    re.I,
)
_CAUSE = re.compile(r"(?<=[\w)`])(?:[:;]| --| —) [a-z`].*")  # in a changelog, it comes last
_SO = re.compile(r",\s+so\s+(?!that\b|far\b)|,?\s+so\s+(?:that\s+)?(?=.*\bno longer\b)", re.S)
_BESIDE_THE_BUG = re.compile(
    r"\b(?:add|updat|extend|new|existing|regression|unit|rewr)\w* (?:\S+ ){0,3}(?:tests?|coverage|docs|example)\b"
    r"|(?-i:\btest_\w+|\bTest[A-Z]\w+|\bCI\b)|\bjob failed"
    r"|^\[[^]]+\]: http|^(?:thanks\b|tests?:|regression introduced)",
    re.I,
)
_WRONG = (
    r"fail|crash|hang|hung|panic|broke|break|regress|incorrect|wrong|unexpected|instead of|rather than|should|expected"
    r"|ought|cannot|can't|could(?:n't| not)|(?:did|does|is|was|were)(?:n't| not)|\w*error(?! messages?\b)"
    r"|\w*exception|rais|thr[oe]w"
    r"|silently|twice|missing|lost|lose|leak|corrupt|forever|infinite|previously|currently|used to|no longer"
)
_SYMPTOM = re.compile(rf"\b(?:{_WRONG})", re.I)
_MAY_BE_SYMPTOM = re.compile(rf"\b(?:{_WRONG}|invalid|was\b|were\b|would|returned)|^(?:fix|prevent)", re.I)
VALUE = re.compile(r"""\b\d|\w\([^)]|(?<!\w)["'].*["']|\b(?:zero|two|three|four|five|ten|empty)\b""")
# A headline names the problem, asks for what a user can see, or has a subject. Any other tells what the author did.
_OUTWARD = "fix mend correct handle support accept allow reject refuse preserve respect honou?r prevent restore"
_REPORTS = re.compile(
    rf"(?:\w+ly )?(?:{_verbs(f'{_OUTWARD} raise throw show print report warn')}"
    rf"|(?:stop|avoid|don't|do not|never) {_verbs(f'{_SEEN} crash hang panic trigger mutate lose')}"
    rf"|make \S+ {_verbs(f'{_OUTWARD} {_SEEN} require')}"
    r"|bug|crash|hang|panic|broken|regression|incorrect|wrong|invalid\b|missing|un(?:expected|handled|caught))"
    rf"|(?:the|an?|when|if) |{_NAME}(?:\(\))? (?!now\b|should\b|{_verbs(f'{_CODING} {_HANDLING}')})",
    re.I,
)
_HAS_SUBJECT = re.compile(
    r"(?!do(?:n't| not)\b)(?:(?!(?:when|if|that|which|so|by|to|unless|where|whether)\b)\S+ )+?"
    r"(?:(?:is|are|was|were|do|does|did)(?:n't)?|can(?:not|'t)|no longer|(?:wrong|incorrect)ly"
    rf"|should(?:n't)?(?! (?:also )?{_verbs(f'{_CODING} {_HANDLING}')})|lost|broke|gave|threw|raised|returned|crashed"
    r"|(?:fail|crash|hang|panic|break|raise|throw|return|give|lose|drop|ignore|leak)e?s)\b",
    re.I,
)
# It makes no sense without the sentence before it.
_REFERS_BACK = re.compile(
    r"(?:it|its|they|this|that|these|those|such|so|as a result|thus|hence|therefore|however|but|and|also|then|which"
    r"|instead|otherwise|although|because|furthermore|moreover|additionally|the (?:same|latter|former))\b",
    re.I,
)
# Each finds the part of a sentence that may be a symptom, though the rest is a cause or a remedy.
_CLAUSES = [
    (re.compile(pattern, re.I | re.S), replacement)
    for pattern, replacement in [
        (rf"(.+?) (?:in|inside|within) (?:the )?{_NAME}(?: function| method| helper)?(\.?)", r"\1\2"),
        (r"(.+?)(?:,? because|, since|, as|;|, and|, but|, so| due to| —| --?) .+", r"\1."),
        (r".+?(?:, so(?! that)|, (?:which mean[ts]|meaning)(?: that)?|:|;| —) (.+)", r"\1"),
        (r".+?,? (?:causing|which caused|leading to|resulting in) (.+)", r"A bug causes \1"),
        (r".+?,? to ((?:prevent|avoid|fix) (?!this|it\b|that).+)", r"\1"),
    ]
]
_CIRCUMSTANCE = re.compile(r"(?<!ing)(?<!even)(?<!only) (?:when|if|for|in|after|during) ")
_GOES_ON = re.compile(
    r"[,;]| (?:and|instead|rather|so|to|by|as) "
    r"|\A (?:for|in|during) (?:(?!that|which|when|where|if)\S+ )+(?:is|are|do|does|can|ca|wo)(?:n't)? "
)
_PREFIX = re.compile(r"\A(?:[\w./-]+!?(?:\([^)]*\))?!? ?: +|fix - )+")  # as in `fix(parser): `
_HEADING = re.compile(r"(?:#+ |h\d\. )(.+)|\*\*([^*\n]+)\*\*:?|([\w ]{3,30}):")
_REMEDY_HEADING = re.compile(
    r"\W*(?:(?:possible|proposed|suggested|potential|the|main) )?"
    r"(?:fix(?:es)?|(?:re)?solution|(?:root )?cause|changes?|implementation|approach|how"
    r"|test(?:s|ing| plan)|checklist)\W*",
    re.I,
)
_FENCED = re.compile(r"(^```.*?^```[^\n]*|^\{(?:code|noformat)\b.*?\{(?:code|noformat)\})", re.M | re.S)
_ITEM_START = re.compile(r"\n(?=[ \t]*(?:[-*+]|\d+[.)]) |#+ |h\d\. )")
_INDENTED = re.compile(r"(?:\A|(?<=:)\n+|\n\n+)(?=\t|  +[^-*\s])")
_BULLET = re.compile(r"\A\s*(?:[-*+]|\d+[.)]) +")
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)(?<!\.\.\.)\s+(?=[A-Z`$_]|\w+[(._A-Z])|(?<![\w,/])\n(?=[A-Z][a-z]+ )"
)


class Remedy:
    """Knows a fix well enough to tell which words give it away."""

    def __init__(self, diff: Diff, read_texts: Callable[[], Texts]) -> None:
        self._diff, self._read_texts = diff, cache(read_texts)
        self._insides = Insides(diff, self._read_texts)

    def title_without(self, title: str) -> str:
        """An author's title, or what is fair of it."""
        rest = _PREFIX.sub("", title)
        prefix = title.removesuffix(rest)
        if fair := self._fair_part(rest, "title"):
            is_place = "/" in prefix or self._insides.named_in(prefix.replace("(", " "), "author")
            return _capitalised(fair) if is_place or fair != rest else title
        tails = (rest[found.start() :] for found in _CIRCUMSTANCE.finditer(rest))
        ends = (UNSTATED + tail for tail in tails if not _GOES_ON.search(tail) and not self._is_of_code(tail))
        scopes = (f"{UNSTATED} in {name}" for name in self._insides.public_in(title))
        return next((each for each in chain(ends, scopes) if not self._tells(each, "title")), UNSTATED)

    def body_without(self, body: str, voice: Voice) -> str:
        """The text without its remedy. A paragraph that has none stays as it was written."""
        kept: list[str] = []
        sieve, is_in_remedy = _Sieve(voice, self._insides), False
        for block, is_code in _blocks(body):
            if not is_code and (heading := _HEADING.fullmatch(block.partition("\n")[0].strip())):
                is_in_remedy = bool(_REMEDY_HEADING.fullmatch("".join(heading.groups(""))))
            if is_in_remedy:
                fair = ""
            elif is_code:
                fair = block if self._is_example(block, voice, is_introduced=sieve.kept_last) else ""
            else:
                fair = "\n".join(filter(None, (self._item_without(item, sieve) for item in _ITEM_START.split(block))))
                sieve.is_opening = False
            if kept and not fair:  # nor what announces it
                kept[-1] = re.sub(r"(?:\A|(?<=[.!?]))[^.!?]*:\Z", "", kept[-1])
            kept.append(fair)
        return "\n\n".join(filter(None, kept))

    def quote_in(self, text: str) -> Quote | None:
        return quote_in(text, self._diff, self._read_texts)

    def sign_in(self, statement: str) -> str | None:
        """What seems to give the fix away, in a statement that is not ours to change."""
        name = min(self._insides.named_in(_FENCED.sub("", statement), "reporter"), default=None)
        return solution_in(statement) or (name and f"`{name}`, a name from inside the fix")

    def _item_without(self, item: str, sieve: "_Sieve") -> str:
        text = _BULLET.sub("", item)
        sentences = _SENTENCE_END.split(text)
        fair = [part for each in sentences if sieve.lets_pass(part := self._fair_part(each, sieve.voice), each)]
        return item if fair == sentences else item.removesuffix(text) + " ".join(fair) if fair else ""

    def _is_example(self, code: str, voice: Voice, is_introduced: bool) -> bool:
        """Whether a piece of code shows the bug. A traceback may name anything that the base has."""
        if self._quotes(code) or self._insides.made_up_in(code):
            return False
        if voice != "reporter" and self._insides.points_at_fault(code):
            return False
        is_use = re.search(r"\w\(", code) and not self._insides.named_in(code, voice)
        return is_introduced or bool(is_use)

    def _quotes(self, text: str) -> bool:
        return bool(_DIFF.search(text) or self.quote_in(text))

    def _fair_part(self, sentence: str, voice: Voice) -> str:
        """A sentence, or the clause of it that is a symptom. It is empty if there is none."""
        if voice == "changelog" and sentence.startswith("Fix"):
            sentence = re.sub(_CAUSE, lambda end: "." if _is_whole(end[0]) else end[0], sentence)
        if voice != "reporter":
            sentence = _without_explanation(sentence)
        if not sentence or not self._tells(sentence, voice):
            return sentence
        for pattern, replacement in _CLAUSES:
            clause = found.expand(replacement) if (found := pattern.fullmatch(sentence)) else ""
            if _stands_alone(clause) and _MAY_BE_SYMPTOM.search(clause) and not self._tells(clause, voice):
                return _capitalised(clause)
        return ""

    def _tells(self, sentence: str, voice: Voice) -> bool:
        """Whether a sentence says where or how, or is about something else than the bug."""
        sentence = " ".join(sentence.split())
        # After a line break, an order is not taken for a title. A reporter's are steps to reproduce the bug.
        if solution_in(f"\n{sentence}") or self._quotes(sentence) or self._insides.named_in(sentence, voice):
            return True
        if voice == "reporter":
            return False
        if (
            _BESIDE_THE_BUG.search(sentence)
            or self._insides.tells_swap(sentence)
            or self._insides.points_at_fault(sentence)
        ):
            return True
        prose = CODE_SPAN.sub("`code`", QUOTED.sub("", sentence))
        has_mechanism = not all(map(self._insides.is_tested_word, _MECHANISM.findall(prose)))
        if voice in ("title", "changelog"):
            # Beside a symptom, such a word is more often the project's own subject.
            is_inside = has_mechanism and not states_symptom(prose)
            return is_inside or not (_is_report(sentence) or self._insides.offers_in(sentence))
        clauses = [*re.split(r"; |, (?:and|but|so|then) ", prose), _CONDITION.sub("", prose)]
        is_order = any(map(_ORDER.match, clauses))
        return has_mechanism or is_order or self._is_of_code(prose) or bool(_AUTHORS_DOING.search(prose))

    def _is_of_code(self, prose: str) -> bool:
        return len(self._insides.words_in(prose)) >= _MOST_WORDS_OF_CODE


class _Sieve:
    """Follows one text. An author tells the symptom first, so after the first cut little more passes."""

    def __init__(self, voice: Voice, insides: Insides) -> None:
        self.voice, self._insides = voice, insides
        self.kept_last = voice != "step"
        self.is_opening = voice == "author"  # in the first paragraph
        self._has_cut = self._has_told = False
        self._offered: set[str] = set()

    def lets_pass(self, part: str, sentence: str) -> bool:
        """Whether to keep the fair part of the next sentence."""
        if self.voice == "reporter":
            self.kept_last = bool(part)
            return self.kept_last
        is_start = sentence.lower().startswith(part[:10].lower())
        if _REFERS_BACK.match(part):
            stands = is_start and self.kept_last
        else:
            stands = is_start or bool(_MAY_BE_SYMPTOM.search(part))
        self.kept_last = bool(part) and stands and self._is_wanted(part)
        self._has_told |= self.kept_last and bool(_MAY_BE_SYMPTOM.search(part) or VALUE.search(part))
        self._has_cut |= part != sentence or not self.kept_last or self.voice == "changelog"
        return self.kept_last

    def _is_wanted(self, part: str) -> bool:
        offered = self._insides.offers_in(part) - self._offered
        self._offered |= offered
        if offered or _NOW_BEHAVES.search(part):
            return True
        if re.search(r"\bnow\b|^This (?!is|was)\w+s\b", part):  # it tells of the change
            return False
        if EXPECTATION.search(part):
            return True
        if self._has_cut:
            return not self._has_told and states_symptom(part) and bool(VALUE.search(part))
        if self._has_told and not self.is_opening:
            return bool(VALUE.search(part)) or part.endswith(":")
        if self.voice == "changelog" or _MAY_BE_SYMPTOM.search(part) or VALUE.search(part):
            return True
        sets_scene = part.endswith(":") or (self.is_opening and part[0].isupper() and part.endswith("."))
        return sets_scene and not self._insides.words_in(part)


def _is_report(headline: str) -> bool:
    """Whether a title, or a changelog's sentence, is one that a user might have written."""
    return bool(
        _REPORTS.match(headline)
        or _NOW_BEHAVES.search(headline)
        or (_HAS_SUBJECT.match(headline) and not _ORDER.match(headline))
    )


def _blocks(text: str) -> Iterator[tuple[str, bool]]:
    """Each paragraph or example, and whether it is code."""
    for index, part in enumerate(_FENCED.split(text)):
        if index % 2:
            yield part, True
            continue
        for block in re.split(r"\n\n+(?=\S)", part.strip("\n")):
            prose, *code = _INDENTED.split(block, maxsplit=1)
            yield from [(prose, False)] if prose.strip() else []
            yield from ((each, True) for each in code)


def _without_explanation(sentence: str) -> str:
    """A sentence without its "by doing this" or its "because". Of "this, so that", the outcome is kept."""
    if found := _EXPLANATION.search(sentence):
        start = sentence[: found.start()]
        return start + "." * sentence.endswith(".") if _stands_alone(start) else ""
    cause, *outcomes = _SO.split(sentence)
    if outcomes and _stands_alone(outcomes[-1]) and not re.match(r"(?:when|if|on|with|given)\b", cause, re.I):
        is_weaker = (
            _ORDER.match(outcomes[-1]) or EXPECTATION.search(cause) or re.match(r"(?:it|they|we)\b", outcomes[-1])
        )
        return sentence if is_weaker else _capitalised(outcomes[-1])
    return sentence


def _stands_alone(clause: str) -> bool:
    is_cut_short = re.search(r"\b(?:this|it|that|fixed|done|caused)$", clause)
    return _is_whole(clause) and len(clause.split()) >= 3 and not is_cut_short


def _is_whole(text: str) -> bool:
    return text.count("`") % 2 == text.count('"') % 2 == 0 and text.count("(") == text.count(")")


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:] if re.match(r"[a-z'-]+\s", text) else text


def without_prefix(subject: str) -> str:
    """A commit's subject without its type and scope."""
    return _capitalised(_PREFIX.sub("", subject))


def solution_in(text: str) -> str | None:
    """The words that plainly say how to fix it."""
    if _DIFF.search(text):
        return "a diff"
    found = _SOLUTION.search(_FENCED.sub("", text))
    return f"“{' '.join(found[0].strip('.:;-* ').split())}”" if found else None


def states_symptom(text: str) -> bool:
    """Whether a text seems to say what goes wrong, or what should happen."""
    return bool(_SYMPTOM.search(text))
