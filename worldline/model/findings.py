"""The names under which a world can fail with no invariant of the user's."""

ROLE_RAISED = "role.raised"
ASSERTION, EXITED, CRASH_LOOP = "process.assertion", "process.exited", "process.crash_loop"
DEADLOCK, LIVELOCK = "process.deadlock", "process.livelock"
UNCAUGHT, UNRETRIEVED = "thread.exception_uncaught", "task.exception_unretrieved"
USED_ONLY_RECEIPTS = "decision.used_only_receipts"
SUBSET_OF_RECEIPTS = "knowledge.subset_of_receipts"
SECRET_KEPT = "secret.never_in_view"

BUILT_IN = (
    ROLE_RAISED, ASSERTION, EXITED, CRASH_LOOP, DEADLOCK, LIVELOCK, UNCAUGHT, UNRETRIEVED,
    USED_ONLY_RECEIPTS, SUBSET_OF_RECEIPTS, SECRET_KEPT,
)  # fmt: skip
