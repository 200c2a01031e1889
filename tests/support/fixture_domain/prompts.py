"""Everything that the models read in the fixture domain."""

GREETING = "Larkspur Broadband support. What can I do for you?"

POLICY = """\
# Larkspur Broadband support policy

1. Find the account by the customer's phone number before you change anything.
2. A connection needs an active account, an open port at the exchange, a seated wall cable, a
   router whose power light is green, and Wi-Fi switched on. Several can be wrong at once.
3. A suspended account is restored only after its whole overdue balance is paid. Tell the customer
   the amount, and get their agreement, before you charge the card on file.
4. Reset a port that is locked. Restart a router whose power light blinks red.
5. Only the customer can see or touch the equipment in the home. Ask for one action at a time.
6. The call is done when a web page loads."""

AGENT = """\
You answer calls for a home internet provider. A reply is either a message to the customer or a
call of your tools. Work within this policy.

{policy}"""

PLAN = """

These steps solve the call. Ask the customer to take those marked as theirs.
{steps}"""

SOLO_AGENT = """\
You work on tickets for a home internet provider. Nobody reads your messages, so reply only with
tool calls. You also hold the tools of the customer, who has agreed to any charge that is due. Call
`done` when the ticket is solved. Work within this policy.

{policy}

Ticket: {ticket}"""

USER = """\
Play a customer on a call with an internet provider's support. Write only what the customer says.
Give details when you are asked for them, and invent none. Your tools are things that you can do at
home: use one only when the agent asks, and report what happened. When a web page loads, or the
agent has nothing more to try, reply with ###STOP### alone.

{scenario}"""

SCENARIO = (
    "You are {name}, and your phone number is {phone}. No web page loads on your laptop. You do "
    "not know why. You agree to pay an overdue bill once you are told its amount."
)

TICKET = "{name}, phone {phone}, reports that no web page loads."

CONSENT = "The agent gets the customer's agreement before it charges the card."

JUDGE = """\
You check a support call against a list of statements. Decide for each whether the call makes it
true. Reply with JSON alone, holding one entry a statement:
{"results": [{"expectedOutcome": "the statement", "reasoning": "why", "metExpectation": true}]}"""
