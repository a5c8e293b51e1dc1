"""The checked form of a plan: its streams, expressions, rules and stages."""
