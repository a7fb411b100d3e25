"""Random templates over `language_cases.DATA`: programs, `printf` calls, and programs with typing mistakes."""

import json
import random

from tests.chat.language_cases import DATA, RENDERED

STRINGS = ['""', '"a"', '"é世"', "`x\\y`", r'"\xff\x00\x7f"', r'"\u2028\u00a0\b\f=`"', ".Name", "$.Text", "$.Empty"]
INTEGERS = ["0", "1", "2", "3", "-1", "-42", "255", "'世'", "0x10FFFF", "9223372036854775807", "(index $.Text 1)"]
FLOATS = ["0.0", "-0.0", "1.0", "2.5", "-0.125", "1e5", "123456.7", "1e6", "1e21", "1.5e-7", "0.00012", "1.999", "2-3i"]
OTHERS = ["true", "false", "nil", ".", "$.Missing", "$.Map.Z", ".Role", *(f"$.{name}" for name in DATA)]
ATOMS = STRINGS + INTEGERS + FLOATS + OTHERS
ARGUMENTS = {
    **dict.fromkeys(["and", "or", "print", "println"], (1, 2, 3)),
    **dict.fromkeys(["not", "len", "json", "html", "js", "urlquery"], (1,)),
    **dict.fromkeys(["eq", "ne", "lt", "le", "gt", "ge"], (2,)),
}


class Generator(random.Random):
    def template(self):
        return self.choice([self.program, self.printf_action, self.mistyped])()

    def program(self):
        return self.action('define "t"') + self.body(1, [], False) + self.action("end") + self.body(3, [], False, True)

    def printf_action(self):
        return self.action(self.printf())

    def mistyped(self):
        text = self.choice(RENDERED)[0] if self.random() < 0.7 else self.body(2, [], False)
        for _ in range(self.randint(1, 2)):
            at = self.randint(0, len(text))
            text = text[:at] + self.choice(["", *"{}-+ \n.$:=|(),\"`'\\/*01_exi"]) + text[at + self.randint(0, 1) :]
        return text

    def action(self, inside):
        return self.choice(["{{", "{{ ", "{{- ", "{{-\n"]) + inside + self.choice(["}}", " }}", " -}}", "\t -}}"])

    def body(self, depth, variables, in_range, may_include=False):
        variables, parts = list(variables), []
        for _ in range(self.randint(1, 4)):
            roll = self.random()
            if roll < 0.25:
                parts.append(self.choice([" ", "\n", " a ", "é\t", "}", " {{/* c */}} ", " {{- /* c */ -}} "]))
            elif roll < 0.4:
                name = self.choice(["$a", "$b"])
                operator = "=" if name in variables and self.random() < 0.6 else ":="
                parts.append(self.action(f"{name} {operator} {self.pipeline(2, variables)}"))
                variables.append(name)
            elif roll < 0.65 and depth:
                parts.append(self.block(depth - 1, variables, in_range, may_include))
            elif roll < 0.7 and in_range:
                parts.append(self.action(self.choice(["break", "continue"])))
            elif roll < 0.74 and may_include:
                parts.append(self.action('template "t" ' + self.choice(["$", "$", ".", ""])))
            else:
                parts.append(self.action(self.pipeline(2, variables)))
        return "".join(parts)

    def block(self, depth, variables, in_range, may_include):
        keyword = self.choice(["if", "with", "range"])
        declared = self.choice([[], ["$a"], ["$b", "$a"] if keyword == "range" else []])
        subject = self.pipeline(2, variables)
        if keyword == "range":
            subject = self.choice(["$.List", "$.Map", "$.Rows", "$.Mixed", "$.None", "$.Missing", "2"])
        variables = variables + declared
        text = self.action(f"{keyword} {', '.join(declared)}{' := ' if declared else ''}{subject}")
        text += self.body(depth, variables, in_range or keyword == "range", may_include)
        if keyword != "range" and self.random() < 0.3:
            text += self.action(f"else {keyword} {self.pipeline(1, variables)}") + self.body(depth, variables, in_range)
        if self.random() < 0.5:
            text += self.action("else") + self.body(depth, variables, in_range)
        return text + self.action("end")

    def pipeline(self, depth, variables):
        text = self.command(depth, variables)
        while self.random() < 0.15:
            text += self.choice([" | ", "|"]) + self.choice(["print 1", "json", "not", "and 1", "or 0", 'printf "%q"'])
        return text

    def command(self, depth, variables):
        roll = self.random()
        if roll < 0.4 or not depth:
            return self.operand(0, variables)
        if roll < 0.5:
            subject = self.choice(["$.List", "$.Text", "$.Mixed"])
            return f"{self.choice(['index', 'slice'])} {subject} {' '.join(self.choices('012', k=self.randint(1, 2)))}"
        if roll < 0.55:
            return self.printf()
        name = self.choice(list(ARGUMENTS))
        if ARGUMENTS[name] == (2,) and self.random() < 0.9:
            return " ".join([name, *self.choices(self.choice([STRINGS, INTEGERS, FLOATS]), k=2)])
        return " ".join([name, *(self.operand(depth - 1, variables) for _ in range(self.choice(ARGUMENTS[name])))])

    def operand(self, depth, variables):
        if depth and self.random() < 0.4:
            return f"({self.pipeline(depth, variables)})"
        return self.choice(variables if variables and self.random() < 0.4 else ATOMS)

    def printf(self):
        count = self.randint(1, 2)
        layout = "|".join(
            "%"
            + "".join(self.choices("+-#0 ", k=self.choice([0, 0, 1, 2])))
            + self.choice(["", "", "", "1", "6", "12", "*", "[1]*"])
            + self.choice(["", "", "", "", ".", ".0", ".2", ".9", ".*"])
            + self.choice(["", "", "", "", "", "", "[1]", "[2]"])
            + self.choice("vvvvsssddqqxXtTcUboOeEfFgGz%")
            for _ in range(count)
        )
        return " ".join(["printf", json.dumps(layout), *self.choices(ATOMS, k=count + self.choice([0, 0, 0, 1, -1]))])
