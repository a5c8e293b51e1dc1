"""Random plans whose SELECTs read their own aliases, with remainders, ILIKE and lists in LETs.

The interpreter gets each alias and each list written out. Only the plan's text has their names.
"""

from tests.reference.model import Apply, Column, Literal
from tests.reference.random_plans import EXACT, LITERALS, PATTERNS, _Builder


def random_plan_with_aliases(random):
    return _AliasBuilder(random).plan()


class _AliasBuilder(_Builder):
    aliases = ()

    def select(self, name, keys):
        select = super().select(name, keys)
        self.aliases = []
        for n in range(4):
            alias, kind = f"{name}a{n}", self.pick(EXACT[:5] if n else ["SMALL"])
            select.columns[alias], self.kinds[name][alias] = self.expression(kind, 2), kind
            self.aliases.append((Apply(f"AS {alias}", [select.columns[alias]]), kind))
        # An item with the name of an input's field changes nothing for the items after it.
        select.columns["count"], select.columns["last"] = Apply("-", [Column("count")]), Column("count")
        select.columns = {column: select.columns[column] for column in sorted(select.columns, key="count".__ne__)}
        self.aliases = ()
        self.windows.clear()  # They may read the aliases.
        return select

    def leaf(self, kind):
        fitting = [alias for alias, its in self.aliases if its == kind]
        return self.pick(fitting) if fitting and self.chance(0.7) else super().leaf(kind)

    def operation(self, kind, depth):
        if self.chance(0.5) or kind in ("STRING", "TIMESTAMP"):
            return super().operation(kind, depth)
        if kind != "BOOLEAN":
            return Apply("%", [self.expression(kind, depth), self.expression(kind, depth)])
        if self.chance(0.3):
            return Apply("ILIKE", [self.expression("STRING", depth), Literal(self.pick(PATTERNS).upper())])
        compared = self.pick(list(LITERALS))
        items = self.lets[name := f"c{len(self.lets)}"] = tuple(self.random.sample(LITERALS[compared], 2))
        return Apply(f"IN ?{name}", [self.expression(compared, depth), *map(Literal, items)])
