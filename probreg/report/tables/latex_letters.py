"""Definitions that let pdfLaTeX set accented, Greek and Cyrillic letters with no package.

The labels stay as Unicode text. A definition applies only where the document has none.
"""

import unicodedata

# LaTeX knows these, but its default font encoding, OT1, lacks them.
_ONLY_IN_T1 = dict(
    zip(
        "ÐðÞþĐđŊŋ«»‹›„‚",
        """DH dh TH th DJ dj NG ng guillemetleft guillemetright guilsinglleft guilsinglright
        quotedblbase quotesinglbase""".split(),  # noqa: SIM905
        strict=True,
    )
)
_OGONEK = "\u0328"
_ABOVE = {
    "\u0300": "grave",
    "\u0301": "acute",
    "\u0302": "hat",
    "\u0303": "tilde",
    "\u0304": "bar",
    "\u0306": "breve",
    "\u0307": "dot",
    "\u0308": "ddot",
    "\u030c": "check",
}
_BELOW = {"\u0323": "d", "\u0327": "c", "\u0331": "b"}
# Mathematics has no commands for the Greek letters that look like Latin ones.
_LOOKALIKES = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
_SIGNS = {"ς": "varsigma", "≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "∞": "infty"}
_SIGNS |= {"√": "surd", "λ": "lambda", "Λ": "Lambda"}
# Positions in wncyr10, the Cyrillic font that comes with every TeX.
_CYRILLIC = {
    letter: position
    for start, letters in {
        0: "ЊЉЏЭІЄЂЋњљџэієђћЮЖЙЁѴѲЅЯюжйёѵѳѕя",
        65: "АБЦДЕФГХИЈКЛМНОПЧРСТУВЩШЫЗ",
        94: "ЬЪ",
        97: "абцдефгхијклмнопчрстувщшыз",
        126: "ьъ",
    }.items()
    for position, letter in enumerate(letters, start)
}
_DEFINE = (
    r"\def\letter#1#2{\ifcsname u8:\detokenize{#1}\endcsname\else"
    r"\expandafter\def\csname u8:\detokenize{#1}\endcsname{#2}\fi}"
)


def definitions(source: str) -> list[str]:
    """Lines of LaTeX for the characters in `source` that are not ASCII."""
    letters = sorted(letter for letter in set(source) if not letter.isascii())
    commands = [_ONLY_IN_T1[letter] for letter in letters if letter in _ONLY_IN_T1]
    lines = [rf"\ProvideTextCommandDefault\{c}{{\UseTextSymbol{{T1}}\{c}}}" for c in commands]
    if _OGONEK in unicodedata.normalize("NFD", source):
        lines.append(r"\ProvideTextCommandDefault\k[1]{\UseTextAccent{T1}\k{#1}}")
    # All of Latin-1 is defined already.
    if rare := [letter for letter in letters if letter > "ÿ"]:
        lines += [_DEFINE, *(rf"\letter{{{each}}}{{{_drawn(each)}}}" for each in rare)]
    return lines


def _drawn(letter: str) -> str:
    """A character that no standard font has is shown as its code point."""
    if letter in _CYRILLIC:
        return rf"{{\font\cyr=wncyr10 at 1em\cyr\char{_CYRILLIC[letter]}\kern0pt}}"
    if letter in _SIGNS:
        return f"$\\{_SIGNS[letter]}$"
    if letter.isascii() or letter in _LOOKALIKES:
        return _LOOKALIKES.get(letter, letter)
    if "Α" <= letter <= "Ω" or "α" <= letter <= "ω":
        name = unicodedata.name(letter, "OMEGA").split()[-1]
        return f"$\\{name.title() if letter.isupper() else name.lower()}$"
    base, *accents = list(unicodedata.normalize("NFD", letter))
    if not accents or not base.isalpha():
        return f"[U+{ord(letter):04X}]"
    drawn = _drawn(base)
    for accent in accents:
        if accent in _ABOVE:
            drawn = rf"$\{_ABOVE[accent]}{{\mbox{{{drawn}}}}}$"
        elif accent in _BELOW:
            drawn = rf"\{_BELOW[accent]}{{{drawn}}}"
    return drawn
