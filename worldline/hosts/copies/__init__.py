"""Copies of a Python process at rest, one for each world: new forks, or one that is rewound."""
