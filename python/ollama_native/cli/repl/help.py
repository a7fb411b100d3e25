"""What `/?` prints."""

GENERAL = '''\
Available Commands:
  /set            Change how replies are made and shown
  /show           Describe the model
  /list [PREFIX]  List the stored models
  /load MODEL     Start again with another model, or a saved chat
  /save MODEL     Store this chat and its settings as a model
  /clear          Forget the conversation
  /bye            Exit
  /? [TOPIC]      Help on set, show or shortcuts

Put a message of several lines between """ and """.
To show a vision model an image, write its path, as in ./cat.png.
'''

SET = """\
Available Commands:
  /set parameter NAME VALUE...   An option, such as temperature
  /set system TEXT               The system message
  /set format json|SCHEMA        Hold replies to JSON, until /set noformat
  /set think [LEVEL]             Think before answering, until /set nothink
  /set verbose                   Show timings, until /set quiet
  /set nowordwrap                Let the terminal break lines, until /set wordwrap
  /set nohistory                 Keep what you type off the disk, until /set history
"""

PARAMETERS = """\
Available Parameters (and any other that a Modelfile takes):
  /set parameter temperature 0.7     Randomness; 0 always takes the likeliest token
  /set parameter seed 42             Make replies repeatable
  /set parameter top_k 40            Choose among this many tokens
  /set parameter top_p 0.9           Choose among tokens that sum to this probability
  /set parameter min_p 0.05          Drop tokens this much less likely than the best
  /set parameter repeat_penalty 1.1  Discourage recent tokens
  /set parameter num_predict 200     The longest reply, in tokens
  /set parameter num_ctx 8192        The context, in tokens
  /set parameter stop WORD...        End a reply at any of these
"""

SHOW = """\
Available Commands:
  /show info         Architecture, size and capabilities
  /show license      The licence
  /show modelfile    A Modelfile that makes this model
  /show parameters   The model's parameters and yours
  /show system       The system message
  /show template     The prompt template
"""

SHORTCUTS = """\
Available keyboard shortcuts:
  Ctrl + c           Stop the reply, or drop the message
  Ctrl + d           Exit
  Ctrl + g           Write the message in an editor
  Alt + Enter        Add a line
  Up, Down           Earlier messages; Ctrl + r searches them
  Ctrl + a, e        To the start or the end of the line
  Alt + b, f         A word back or forward
  Ctrl + u, k, w     Delete to the start, to the end, or a word
  Ctrl + l           Clear the screen
"""

TOPICS = {"set": SET, "show": SHOW, "shortcut": SHORTCUTS, "shortcuts": SHORTCUTS}


def unknown(command: str) -> str:
    return f"Unknown command '{command}'. Type /? for help"
