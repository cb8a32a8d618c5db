"""Plain data: values, events, interventions and verdicts."""
