def render_page(manifest, coverage):
    return ""
