"""Selectors of labels, as budgets, affinities and volumes spell them."""

from collections.abc import Mapping

from lbsync.util.decoding import Shape


class Requirement(Shape, frozen=True):
    """One expression of a selector."""

    key: str
    operator: str
    values: list[str] | None = None

    def holds(self, labels: Mapping[str, str]) -> bool:
        value, values = labels.get(self.key), self.values or []
        if self.operator in ("Gt", "Lt"):
            try:
                excess = int(value or "") - int(values[0])
            except (ValueError, IndexError):
                return False
            return excess > 0 if self.operator == "Gt" else excess < 0
        present, listed = value is not None, value in values
        outcomes = {"In": listed, "NotIn": not listed, "Exists": present, "DoesNotExist": not present}
        return outcomes.get(self.operator, False)


class LabelSelector(Shape, frozen=True):
    """Selects Pods. An empty one selects all."""

    match_labels: dict[str, str] | None = None
    match_expressions: list[Requirement] | None = None

    def selects(self, labels: Mapping[str, str]) -> bool:
        return (self.match_labels or {}).items() <= labels.items() and all(
            requirement.holds(labels) for requirement in self.match_expressions or ()
        )


class NodeSelectorTerm(Shape, frozen=True):
    """Requirements that a Node must meet all of. An empty one selects none."""

    match_expressions: list[Requirement] | None = None
    match_fields: list[Requirement] | None = None

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and all(requirement.holds(labels) for requirement in self.match_expressions or ())
            and all(requirement.holds({"metadata.name": name}) for requirement in self.match_fields or ())
        )


class NodeSelectorTerms(Shape, frozen=True):
    """Terms of which a Node must meet one."""

    node_selector_terms: list[NodeSelectorTerm] | None = None

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.selects(name, labels) for term in self.node_selector_terms or ())
