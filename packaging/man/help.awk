# Turns one --help text into man(7). `command` names the command that it is for, and is empty for the overview.

function escaped(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    return "\\&" text
}

# A tag that takes up `width` characters of the line, and the rest as its description.
function item(width,    tag, description) {
    tag = substr($0, 1, width)
    description = substr($0, width + 1)
    sub(/^ +/, "", tag)
    sub(/^ +/, "", description)
    print ".TP\n\\fB" escaped(tag) "\\fR\n" escaped(description)
}

NR == 1 {
    sub(/^Usage: /, "")
    print (command ? ".SH LOCKSTEP " toupper(command) : ".SH SYNOPSIS") "\n\\fB" escaped($0) "\\fR"
    if (!command) print ".SH DESCRIPTION"
    at_heading = !command
    next
}

/^$/ { paragraph_ended = !at_heading; next }

/^[A-Z][a-z]+:$/ {
    list = substr($0, 1, length($0) - 1)
    if (!command) print ".SH " toupper(list)
    next
}

# One space parts an option from the name of its value.
list == "Options" && match($0, /^ +(-[^ ], )?--[^ ]+( [^ ]+)?/) { item(RLENGTH); next }
list == "Commands" && match($0, /^ +[^ ]+/) { item(RLENGTH); next }

{
    if (paragraph_ended && !list) print ".PP"
    paragraph_ended = at_heading = 0
    sub(/^ +/, "")
    print escaped($0)
}
