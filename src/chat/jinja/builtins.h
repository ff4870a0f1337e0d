/* Filters, tests, methods and global functions. Each is a row in a table, and all are called alike. */
#ifndef LS_CHAT_JINJA_BUILTINS_H
#define LS_CHAT_JINJA_BUILTINS_H

#include "chat/jinja/value.h"

enum { JINJA_MAX_PARAMETERS = 4 };

typedef struct {
    jinja_list ordered;
    jinja_dict named;
} jinja_arguments;

typedef struct {
    jinja_run *run;
    jinja_value self;                       /* what is filtered or tested, or owns the method */
    jinja_value args[JINJA_MAX_PARAMETERS]; /* one for each parameter; undefined if it was left out */
    const jinja_arguments *given;
    int variant;
} jinja_call;

typedef struct jinja_builtin {
    const char *name; /* NULL ends a table */
    jinja_value (*function)(const jinja_call *call);
    const char *parameters[JINJA_MAX_PARAMETERS];
    int variant;     /* tells apart the rows that share a function */
    bool open_ended; /* takes any arguments, and reads them from `given` */
} jinja_builtin;

extern const jinja_builtin ls_jinja_functions[], ls_jinja_string_methods[];

/* a[key] and a.name. An item wins over a method of the same name in the first, and loses in the second. */
jinja_value ls_jinja_item(jinja_run *run, jinja_value owner, jinja_value key);
jinja_value ls_jinja_attribute(jinja_run *run, jinja_value owner, ls_str name);

/* These give NULL if there is none. */
const jinja_builtin *ls_jinja_find_builtin(const jinja_builtin *table, ls_str name);
const jinja_builtin *ls_jinja_find_method(jinja_kind owner, ls_str name);

/* These fail, and name what is not supported. */
const jinja_builtin *ls_jinja_expect_filter(jinja_run *run, ls_str name);
const jinja_builtin *ls_jinja_expect_test(jinja_run *run, ls_str name);

jinja_value ls_jinja_call_builtin(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                                  const jinja_arguments *given);

/* The argument for a parameter, by its place or else by its name; or NULL. */
const jinja_value *ls_jinja_find_argument(jinja_run *run, const jinja_arguments *given, size_t index, ls_str name);
void ls_jinja_check_all_used(jinja_run *run, const jinja_arguments *given, size_t used, ls_str callee);

/* String methods that serve as filters too. They print a subject that is not a string first. */
jinja_value ls_jinja_method_strip(const jinja_call *call); /* the variant is a jinja_side */
jinja_value ls_jinja_method_case(const jinja_call *call);  /* the variant is a jinja_case */
jinja_value ls_jinja_method_replace(const jinja_call *call);
jinja_list *ls_jinja_split_lines(jinja_run *run, jinja_text text);

#endif
