"""What only the book needs. It builds on `recgap_core`, which never imports it."""
