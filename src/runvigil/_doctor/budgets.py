"""Whether the shared budgets can be read, and tell customers apart as they are meant to."""

from runvigil._budgets.opening import current_pots
from runvigil._budgets.store import StoreError
from runvigil._config import Settings


def check_budgets(settings: Settings, problems: list[str], warnings: list[str]) -> None:
    if not settings.budgets:
        return
    try:
        pots = [state.pot for state in current_pots(settings)]
    except StoreError as error:
        problems.append(f"The shared budgets cannot be read: {error}")
        return
    with_a_value = {pot.name for pot in pots if pot.key}
    for pot in pots:
        if pot.per and pot.name not in with_a_value:
            warnings.append(
                f'The budget "{pot.name}" is per "{pot.per}", but no call of its present period has that label, '
                "so they all share one pot. Check the label's name."
            )
