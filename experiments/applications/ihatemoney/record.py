"""Record a session with a running I Hate Money in Chromium: `record.py URL FILE`."""

import os
import shutil
import sys

from playwright.sync_api import sync_playwright

with sync_playwright() as driver:
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
    context = browser.new_context(record_har_path=os.path.abspath(sys.argv[2]))
    page = context.new_page()
    page.goto(f"{sys.argv[1]}/create")
    project = {
        "id": "trip",
        "name": "Trip",
        "password": "only-here",
        "contact_email": "a@example.com",
    }
    for name, value in project.items():
        page.fill(f"form [name={name}]", value)
    page.press("form [name=password]", "Enter")
    page.wait_for_load_state("networkidle")
    page.goto(f"{sys.argv[1]}/trip/members/add")
    page.locator("form [name=name]").last.fill("ann")
    page.locator("form [name=name]").last.press("Enter")
    page.wait_for_load_state("networkidle")
    context.close()
