"""The Textual dashboard; `app.run_dashboard` opens it."""
