"""Small rules in a folder of their own, as a team would write them."""

from tvmdoctor.kb.base import KnowledgeBase

PLAIN_ADVICE = '[[causes]]\ntext = "It is upside down."\n[[fixes]]\ntext = "Turn it over."\n'


def rule_text(match, top='severity = "error"', advice=PLAIN_ADVICE, title="Flux"):
    return f'title = "{title}"\n{top}\n[[match]]\n{match}\n{advice}'


def team_folder(parent, **rules):
    folder = parent / "team"
    folder.mkdir(exist_ok=True)
    for name, text in rules.items():
        (folder / f"{name.replace('_', '-')}.toml").write_text(text, encoding="utf-8")
    return folder


def team_kb(parent, **rules):
    return KnowledgeBase([team_folder(parent, **rules)])
