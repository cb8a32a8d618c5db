"""Why a world failed, as data. The terminal, the page, the exports and the brief all show it."""
