# Marks, for Doxygen, the comments of a header that belong to no declaration. It sees a whole file.

# A C++ comment at the margin, or a C comment at the top, describes the file.
s|\n\n// |\n\n/// @file\n/// |g
s|\n// |\n/// |g
s|^/\* |/** @file\n * |

# Another C comment at the margin begins a section, which its first word names. It becomes a
# variable, since Doxygen records the line of that, and not of a group.
s|\n\n/\* (\w+)\.([^*]*(\n \*[^*/][^*]*)*)\*/|\n\n/** \2 */ int SECTION_\1;|g

# Indented lines that begin with a quoted name are a list of options.
s|(\n \*   "\w+") {2,}|\1: |g
s|\n \*   "|\n * - "|g
s|\n \* {4,}|\n *   |g
