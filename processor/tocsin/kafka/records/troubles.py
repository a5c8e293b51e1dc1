"""These are the rule names and severities under which an app reports its own troubles in its outbox."""

GAP = "tocsin_input_gap"
DEAD_LETTERS = "tocsin_dead_letters"
PLUGIN = "tocsin_plugin_failing"
DELIVERY = "tocsin_delivery_failing"
LAG = "tocsin_lag"
SHUFFLE = "tocsin_shuffle_stalled"

TROUBLES = dict.fromkeys((GAP, DELIVERY, SHUFFLE), "critical")
"""This has the severity of each."""
TROUBLES |= dict.fromkeys((DEAD_LETTERS, PLUGIN, LAG), "error")
