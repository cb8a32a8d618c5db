"""Services that run real libraries. The search must never be tuned on these."""
