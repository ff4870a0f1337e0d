/* The formats that JSON Schema defines. Validators differ at their edges, so each has a pattern that all accept and one
 * that all that they accept matches. */
#include "sampling/grammar/schema/formula.h"

/* RFC 3339, without the year 0 or leap seconds. */
#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define BY_FOUR "(0[48]|[2468][048]|[13579][26])"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|(\\d\\d" BY_FOUR "|" BY_FOUR "00)-02-29)"
#define MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" MINUTE ")"
#define COUNT "\\d{1,9}"
#define UNITS(a, b, c) "(" COUNT a "(" COUNT b "(" COUNT c ")?)?|" COUNT b "(" COUNT c ")?|" COUNT c ")"
#define DURATION "P(" UNITS("Y", "M", "D") "(T" UNITS("H", "M", "S") ")?|T" UNITS("H", "M", "S") "|" COUNT "W)"

/* RFC 1123 and RFC 5321. Two hyphens in a row could make a label Punycode. */
#define LABEL "[A-Za-z0-9]+(-[A-Za-z0-9]+)*"
#define HOSTNAME "(?=[^.]{1,63}(\\.[^.]{1,63})*$)" LABEL "(\\." LABEL ")*"
#define ATOM "[\\w!#$%&'*+/=?^`{|}~-]+"
#define EMAIL ATOM "(\\." ATOM ")*@" LABEL "(\\." LABEL ")+"

/* RFC 3986, without future versions of IP. */
#define HEX "[0-9A-Fa-f]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define H16 HEX "{1,4}"
#define BEFORE(n) "((" H16 ":){0," #n "}" H16 ")?::"
#define AFTER(n) "(" H16 ":){" #n "}"
#define IPV6                                                                                                           \
    "((" AFTER(6) "|::" AFTER(5) "|" BEFORE(0) AFTER(4) "|" BEFORE(1) AFTER(3) "|" BEFORE(2) AFTER(2) "|" BEFORE(3)    \
        AFTER(1) "|" BEFORE(4) ")(" H16 ":" H16 "|" IPV4 ")|" BEFORE(5) H16 "|" BEFORE(6) ")"
#define PLAIN(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define AUTHORITY "//(" PLAIN(":") "*@)?(\\[" IPV6 "\\]|" PLAIN("") "*)(:\\d*)?"
#define SEGMENTS "(/" PLAIN(":@/") "*)?"
#define PATH(first) "(" AUTHORITY SEGMENTS "|/(" PLAIN(":@") "+" SEGMENTS ")?|" PLAIN(first) "+" SEGMENTS ")?"
#define QUERY "(\\?" PLAIN(":@/?") "*)?(#" PLAIN(":@/?") "*)?"
#define URI "[A-Za-z][A-Za-z0-9+.-]*:" PATH(":@") QUERY
#define URI_REFERENCE URI "|" PATH("@") QUERY

/* RFC 6570 and RFC 6901. */
#define VARIABLE "\\w+(\\.\\w+)*(\\*|:[1-9]\\d{0,2})?"
#define TEMPLATE "([\\w!#$&()*+,./:;=?@\\[\\]~-]|%" HEX HEX "|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*"
#define POINTER "(/([^~]|~[01])*)?"

#define WHOLE(pattern) "^(" pattern ")$"

static const struct {
    const char *name;
    const char *sufficient, *necessary; /* NULL if it cannot be enforced */
    uint32_t longest;
} formats[] = {
    {"date", WHOLE(DATE), WHOLE("\\d{4}-\\d\\d-\\d\\d"), LS_UNBOUNDED},
    {"time", WHOLE(TIME), "^\\d\\d?:", LS_UNBOUNDED},
    {"date-time", WHOLE(DATE "T" TIME), "^\\d{4}-.*:", LS_UNBOUNDED},
    {"duration", WHOLE(DURATION), "^[+-]?[Pp]", LS_UNBOUNDED},
    {"email", WHOLE(EMAIL), "@", LS_UNBOUNDED},
    {"idn-email", WHOLE(EMAIL), "@", LS_UNBOUNDED},
    {"hostname", "^" HOSTNAME "$", WHOLE("[^ /:@]+"), 253},
    {"idn-hostname", "^" HOSTNAME "$", WHOLE("[^ /:@]+"), 253},
    {"ipv4", WHOLE(IPV4), WHOLE("\\d+(\\.\\d+){3}"), LS_UNBOUNDED},
    {"ipv6", WHOLE(IPV6), ":.*:", LS_UNBOUNDED},
    {"uri", WHOLE(URI), "^[A-Za-z][A-Za-z0-9+.-]*:", LS_UNBOUNDED},
    {"iri", WHOLE(URI), "^[A-Za-z][A-Za-z0-9+.-]*:", LS_UNBOUNDED},
    {"uri-reference", WHOLE(URI_REFERENCE), "", LS_UNBOUNDED},
    {"iri-reference", WHOLE(URI_REFERENCE), "", LS_UNBOUNDED},
    {"uri-template", WHOLE(TEMPLATE), "", LS_UNBOUNDED},
    {"uuid", WHOLE(HEX "{8}(-" HEX "{4}){3}-" HEX "{12}"), "^.{8}-.{4}-.{4}-.{4}-", LS_UNBOUNDED},
    {"json-pointer", WHOLE(POINTER), WHOLE(POINTER), LS_UNBOUNDED},
    {"relative-json-pointer", WHOLE("(0|[1-9]\\d?)(#|" POINTER ")"), "^\\d", LS_UNBOUNDED},
    {"regex", NULL, NULL, LS_UNBOUNDED},
};

static ls_term *matching(ls_schema *s, const char *pattern) {
    ls_term *atom = ls_atom_new(s, LS_ATOM_PATTERN, LS_STRING);
    atom->key = ls_str_of(pattern);
    return atom;
}

ls_term *ls_format_term(ls_schema *s, ls_str name) {
    for (size_t i = 0; i < LS_COUNT(formats); i++) {
        if (!ls_str_is(name, formats[i].name)) continue;
        if (!formats[i].sufficient) return ls_atom_new(s, LS_ATOM_UNSUPPORTED, LS_STRING);
        ls_term *between = ls_term_new(s, LS_TERM_BETWEEN);
        between->inner = ls_term_pair(s, LS_TERM_ALL, matching(s, formats[i].sufficient),
                                      ls_atom_size(s, LS_STRING, 0, formats[i].longest));
        between->outer = matching(s, formats[i].necessary);
        return between;
    }
    return s->always;
}
