"""The commands. They import only click until one of them runs."""
