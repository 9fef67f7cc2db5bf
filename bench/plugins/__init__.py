"""Loading other people's Python code: installed plugins, and files with the modules beside them."""
