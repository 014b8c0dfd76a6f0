"""CrewAI, as OpenInference instruments it. Model calls show only with an instrumentation of the client too."""

from runvigil._dialects.base import Quirks
from runvigil._dialects.lookup import first_text, json_value
from runvigil._model.parsed import ParsedRun
from runvigil._model.span import Attributes, Role, SpanView
from runvigil._patterns import lazy_pattern
from runvigil._redaction.values import safe_name

_KICKOFFS = (".kickoff", ".kickoff_async", ".akickoff")
_TASK_METHODS = ("._execute_core", "._aexecute_core")
_UNNAMED_CREW = lazy_pattern(r"Crew_[0-9a-f-]{36}\.")
_END_OF_ROLE = lazy_pattern(r"\.(?! )")  # a role such as "Sr. Analyst" has a dot of its own


class CrewAIQuirks(Quirks):
    def applies_to(self, scope: str) -> bool:
        return scope == "openinference.instrumentation.crewai"

    def adjust_role(self, role: Role, span_name: str, attributes: Attributes) -> Role:
        """The kickoff of a crew or a flow is labelled a chain."""
        if role == "step" and span_name.endswith(_KICKOFFS):
            return "run"
        return role

    def adjust_span_name(self, span_name: str) -> str:
        """A task's span is `ROLE.TASK._execute_core`, and a kickoff's is `NAME.kickoff`."""
        if span_name.endswith(_TASK_METHODS):
            return _END_OF_ROLE.split(span_name)[0]
        if span_name.endswith(_KICKOFFS):
            return span_name.rpartition(".")[0]
        return span_name

    def adjust_run(self, run: ParsedRun, span: SpanView) -> None:
        """An agent goes by its role, and a crew with no name by the roles of its agents."""
        if _UNNAMED_CREW.match(span.name):
            run.name = safe_name(" + ".join(_agent_roles(span.attributes)) or run.name)
        elif span.name.endswith(_TASK_METHODS):
            run.name = safe_name(first_text(span.attributes, "graph.node.id") or run.name)


def _agent_roles(attributes: Attributes) -> list[str]:
    agents = json_value(first_text(attributes, "crew_agents") or "")
    if not isinstance(agents, list):
        return []
    roles = [first_text(agent, "role") for agent in agents if isinstance(agent, dict)]
    return [role.strip() for role in roles if role]
