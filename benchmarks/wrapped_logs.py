"""How often wrapping a rule's example changes the answer. It takes about three minutes.

Run: python -m benchmarks.wrapped_logs
"""

from collections import Counter

from tests.support.wrapping import changed_answers
from tvmdoctor.kb.base import KnowledgeBase


def main() -> None:
    tries, changed = changed_answers(KnowledgeBase(), widths=(60, 80, 97, 120))
    counts = Counter(wrapper for wrapper, *_ in changed)
    for wrapper, count in tries.items():
        print(f"{wrapper}: {counts[wrapper]} of {count:,} answers changed")
    print(Counter(rule for _, rule, *_ in changed).most_common(10))


if __name__ == "__main__":
    main()
