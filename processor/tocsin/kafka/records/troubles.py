"""The rule names under which an app's own troubles go into its outbox."""

GAP = "tocsin_input_gap"
DEAD_LETTERS = "tocsin_dead_letters"
PLUGIN = "tocsin_plugin_failing"
DELIVERY = "tocsin_delivery_failing"
LAG = "tocsin_lag"
SHUFFLE = "tocsin_shuffle_stalled"

SEVERITIES = {
    GAP: "critical",
    DEAD_LETTERS: "error",
    PLUGIN: "error",
    DELIVERY: "critical",
    LAG: "error",
    SHUFFLE: "critical",
}
