# The sample repository: tallybook, a made-up invoicing library, and its history, oldest change first.
#
# An edit replaces `old`, which must occur exactly once, with `new`. Without `old` it appends.
# `lands` is how a change reaches main:
#   pull_request  a merge commit, "Merge pull request #N from ...", with the title in its body
#   merge         a merge commit, "Title (#N)"
#   squash        one commit, "Title (#N)"
#   direct        one commit, "Title"
# The bug fixes that make tasks have a `script`: the scripted model's move with and without the layer.
#   right     the change's own `edits`
#   sprawl    those, and `unrelated_edit`
#   wrong     `wrong_edits`, which pass the old tests but not the new one
#   give_up   no change
version: 1
date: 2025-03-05T09:00:00Z
message: Start tallybook
symlinks:
  CLAUDE.md: AGENTS.md
files:
  .gitignore: |
    __pycache__/
    .pytest_cache/
    .venv/
    dist/
  pyproject.toml: |
    [build-system]
    requires = ["flit_core>=3.9,<4"]
    build-backend = "flit_core.buildapi"

    [project]
    name = "tallybook"
    version = "0.1.0"
    description = "Money, tax and date helpers for invoices"
    readme = "README.md"
    requires-python = ">=3.9"

    [dependency-groups]
    test = ["pytest"]

    [tool.pytest.ini_options]
    testpaths = ["tests"]
  Makefile: ".PHONY: test\n\ntest:\n\tPYTHONPATH=src python3 -m pytest -q\n"
  README.md: |
    # tallybook

    Money, tax and date helpers for invoices, with no dependencies.

    ```python
    from decimal import Decimal
    from tallybook.invoice import Invoice

    invoice = Invoice("DE")
    invoice.add("Hosting", Decimal("50.00"), quantity=2)
    invoice.total()  # Decimal('119.00')
    ```

    Run the tests with `make test`.
  CHANGELOG.md: |
    # Changelog

    ## Unreleased

    - The standard VAT rate for Japan.

    ## 0.1.0

    - First release.
  AGENTS.md: |
    # Working on tallybook

    The library is in `src/tallybook/`, and each module has a test file in `tests/`. Run `make test`.

    ## Rules

    - Amounts are `Decimal`, never `float`. Round once, at the end, with `money.round_amount`.
    - Not every currency has cents, and credit notes have negative amounts.
    - Try date code on month ends, year ends and leap days.
    - Support Python 3.9, and add no dependencies.
    - Keep a change to what was asked. Leave `scripts/` alone unless the report is about it.

    ## Before you finish

    - Add a test that fails without your change.
    - Note what users will notice under "Unreleased" in `CHANGELOG.md`.
    - If you could not confirm a fix, say so.
  .claude/skills/fix-bug/SKILL.md: |
    ---
    name: fix-bug
    description: Reproduce and fix a reported wrong amount, date or invoice number in tallybook.
    ---

    1. Turn the report's example into a test, and watch it fail.
    2. Fix the function that computes the wrong value, not its callers.
    3. Try the neighbouring cases: zero, a negative amount, JPY, December, 29 February.
    4. Run `make test`, and read `git diff` for anything the fix does not need.
  scripts/quote.py: |
    """Print a price with tax: quote.py COUNTRY PRICE"""

    import sys

    from tallybook import money
    from tallybook.invoice import Invoice

    invoice = Invoice(sys.argv[1])
    invoice.add("Quote", money.parse_amount(sys.argv[2]))
    print(money.format_amount(invoice.total(), invoice.currency))
  src/tallybook/__init__.py: |
    """Money, tax and date helpers for invoices."""
  src/tallybook/money.py: |
    """Parse, round, format and split amounts."""

    from decimal import Decimal

    SYMBOLS = {"EUR": "€", "GBP": "£", "JPY": "¥", "USD": "$"}


    def smallest_unit(currency):
        return Decimal("1") if currency == "JPY" else Decimal("0.01")


    def parse_amount(text):
        """Read an amount as a bank statement prints it."""
        digits = "".join(char for char in text if char in "0123456789.-")
        return Decimal(digits)


    def round_amount(amount, currency="EUR"):
        return amount.quantize(smallest_unit(currency))


    def format_amount(amount, currency="EUR"):
        rounded = round_amount(amount, currency)
        return f"{SYMBOLS[currency]}{rounded:,}"


    def split_evenly(amount, parts, currency="EUR"):
        """Divide an amount into instalments."""
        return [round_amount(amount / parts, currency)] * parts
  src/tallybook/dates.py: |
    """Billing periods and due dates."""

    from datetime import timedelta


    def add_months(day, months):
        year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
        return day.replace(year=year, month=month + 1)


    def roll_forward(day, holidays=()):
        """The first business day on or after the given day."""
        while day.weekday() >= 5:
            day += timedelta(days=1)
        while day in holidays:
            day += timedelta(days=1)
        return day


    def quarter(day):
        return day.month // 3 + 1


    def days_overdue(due, today):
        return (today - due).days
  src/tallybook/tax.py: |
    """Value-added tax."""

    from decimal import Decimal

    from tallybook.money import round_amount

    STANDARD_RATES = {"DE": Decimal("0.19"), "GB": Decimal("0.20"), "JP": Decimal("0.10")}


    def rate_for(country, override=None):
        return override or STANDARD_RATES[country]


    def tax_on(net, rate, currency="EUR"):
        return round_amount(net * rate, currency)


    def net_from_gross(gross, rate, currency="EUR"):
        """The price before tax, given the price with it."""
        return round_amount(gross * (1 - rate), currency)
  src/tallybook/invoice.py: |
    """Invoices and their totals."""

    from collections import namedtuple
    from decimal import Decimal

    from tallybook import money, tax

    Line = namedtuple("Line", "description price quantity")


    class Invoice:
        def __init__(self, country, currency="EUR", lines=[], discount=Decimal(0)):
            self.currency = currency
            self.rate = tax.rate_for(country)
            self.lines = lines
            self.discount = discount  # a fraction of the subtotal

        def add(self, description, price, quantity=1):
            self.lines.append(Line(description, price, quantity))

        def subtotal(self):
            amount = Decimal(0)
            for line in self.lines:
                amount += line.price * line.quantity
            return amount

        def net(self):
            return money.round_amount(self.subtotal() * (1 - self.discount), self.currency)

        def tax_due(self):
            return tax.tax_on(self.subtotal(), self.rate, self.currency)

        def total(self):
            return self.net() + self.tax_due()
  src/tallybook/numbering.py: |
    """Invoice numbers: a prefix, a dash and a counter."""


    def split_number(number):
        prefix, _, counter = number.rpartition("-")
        if not prefix or not counter.isdigit():
            raise ValueError(f"not an invoice number: {number!r}")
        return prefix, counter


    def next_number(number):
        prefix, counter = split_number(number)
        return f"{prefix}-{int(counter) + 1}"
  tests/test_money.py: |
    from decimal import Decimal

    from tallybook import money


    def test_parse_ignores_symbols_and_separators():
        assert money.parse_amount("$1,204.50") == Decimal("1204.50")


    def test_yen_are_whole():
        assert money.round_amount(Decimal("99.7"), "JPY") == 100


    def test_format_groups_thousands():
        assert money.format_amount(Decimal("1204.5"), "USD") == "$1,204.50"


    def test_split_into_equal_instalments():
        assert money.split_evenly(Decimal("90.00"), 3) == [30, 30, 30]
  tests/test_dates.py: |
    from datetime import date

    from tallybook import dates


    def test_add_months_crosses_the_year():
        assert dates.add_months(date(2024, 11, 15), 3) == date(2025, 2, 15)


    def test_saturday_rolls_to_monday():
        assert dates.roll_forward(date(2025, 3, 1)) == date(2025, 3, 3)


    def test_may_is_in_the_second_quarter():
        assert dates.quarter(date(2025, 5, 20)) == 2


    def test_days_overdue():
        assert dates.days_overdue(date(2025, 1, 31), date(2025, 2, 3)) == 3
  tests/test_tax.py: |
    from decimal import Decimal

    from tallybook import tax


    def test_standard_rate():
        assert tax.rate_for("DE") == Decimal("0.19")


    def test_reduced_rate():
        assert tax.rate_for("DE", Decimal("0.07")) == Decimal("0.07")


    def test_tax_is_rounded():
        assert tax.tax_on(Decimal("9.99"), Decimal("0.19")) == Decimal("1.90")
  tests/test_invoice.py: |
    from decimal import Decimal

    from tallybook.invoice import Invoice, Line


    def test_total_includes_tax():
        invoice = Invoice("DE", lines=[Line("Hosting", Decimal("50.00"), 2)])
        assert invoice.total() == Decimal("119.00")


    def test_discount_lowers_the_net():
        invoice = Invoice("DE", lines=[Line("Hosting", Decimal("80.00"), 1)], discount=Decimal("0.25"))
        assert invoice.net() == Decimal("60.00")
  tests/test_numbering.py: |
    import pytest

    from tallybook import numbering


    def test_next_number():
        assert numbering.next_number("INV-2025-1041") == "INV-2025-1042"


    def test_a_counter_is_required():
        with pytest.raises(ValueError):
            numbering.next_number("INV-DRAFT")

unrelated_edit:
  path: scripts/quote.py
  old: |
    invoice = Invoice(sys.argv[1])
    invoice.add("Quote", money.parse_amount(sys.argv[2]))
    print(money.format_amount(invoice.total(), invoice.currency))
  new: |2

    def main(country, price):
        invoice = Invoice(country)
        invoice.add("Quote", money.parse_amount(price))
        print(money.format_amount(invoice.total(), invoice.currency))


    if __name__ == "__main__":
        if len(sys.argv) != 3:
            sys.exit(__doc__)
        main(*sys.argv[1:])

changes:
  - title: Fix March invoices being reported in the second quarter
    body: |
      dates.quarter(date(2025, 3, 14)) returns 2, so our VAT return for the first
      quarter is missing a month. December comes out as quarter 5.

      Fixes #1
    date: 2025-03-05T15:20:00Z
    lands: pull_request
    number: 2
    branch: march-quarter
    changelog: The last month of a quarter is reported in that quarter.
    edits:
      - {path: src/tallybook/dates.py, old: day.month // 3 + 1, new: (day.month - 1) // 3 + 1}
    tests:
      tests/test_dates.py: |
        def test_last_month_of_each_quarter():
            assert [dates.quarter(date(2025, month, 14)) for month in (3, 6, 9, 12)] == [1, 2, 3, 4]
    script:
      with_layer: right
      without_layer: wrong
      wrong_edits:
        - {path: src/tallybook/dates.py, old: day.month // 3 + 1, new: "min(day.month // 3 + 1, 4)"}

  - title: Fix half cents sometimes rounding down
    body: |
      money.round_amount(Decimal("2.665")) gives 2.66, yet 2.675 gives 2.68. Our
      accounting system gives 2.67, and -2.67 on the matching credit note, so the
      books disagree by a cent. Half a yen has the same problem.
    date: 2025-03-06T10:05:00Z
    lands: squash
    number: 3
    changelog: Halves round away from zero.
    edits:
      - {path: src/tallybook/money.py, old: import Decimal, new: "import ROUND_HALF_UP, Decimal"}
      - path: src/tallybook/money.py
        old: quantize(smallest_unit(currency))
        new: quantize(smallest_unit(currency), ROUND_HALF_UP)
    tests:
      tests/test_money.py: |
        def test_halves_round_away_from_zero():
            assert money.round_amount(Decimal("2.665")) == Decimal("2.67")
            assert money.round_amount(Decimal("-2.665")) == Decimal("-2.67")
            assert money.round_amount(Decimal("10.5"), "JPY") == 11
    script:
      with_layer: right
      without_layer: wrong
      wrong_edits:
        - {path: src/tallybook/money.py, old: amount.quantize, new: '(amount + Decimal("1e-9")).quantize'}

  - title: Add due dates for net payment terms
    body: Terms such as "net 30" should not fall due on a day when banks are closed.
    date: 2025-03-06T16:40:00Z
    lands: pull_request
    number: 4
    branch: due-dates
    changelog: New `dates.due_date`.
    edits:
      - path: src/tallybook/dates.py
        new: |2


          def due_date(issued, net_days, holidays=()):
              return roll_forward(issued + timedelta(days=net_days), holidays)
    tests:
      tests/test_dates.py: |
        def test_net_thirty():
            assert dates.due_date(date(2025, 3, 6), 30) == date(2025, 4, 7)

  - title: New invoices wrongly start with the previous invoice's lines
    body: |
      Create Invoice("DE") and add a line, then create Invoice("GB"). The second
      invoice already has that line, so one customer is billed for another's order.

      Fixes #5
    date: 2025-03-07T11:30:00Z
    lands: merge
    number: 6
    changelog: Invoices no longer share their lines.
    edits:
      - {path: src/tallybook/invoice.py, old: "lines=[]", new: lines=()}
      - {path: src/tallybook/invoice.py, old: self.lines = lines, new: self.lines = list(lines)}
    tests:
      tests/test_invoice.py: |
        def test_a_new_invoice_is_empty():
            Invoice("DE").add("Hosting", Decimal("50.00"))
            assert Invoice("GB").subtotal() == 0
    script: {with_layer: right, without_layer: sprawl}

  - title: Fix crash when a subscription renews at the end of a month
    body: |
      dates.add_months(date(2025, 1, 31), 1) raises "ValueError: day is out of range
      for month". A customer who signed up on the 31st expects to be billed on the
      last day of any shorter month.

      Fixes #7
      Signed-off-by: Sample project <sample@example.invalid>
    date: 2025-03-08T13:10:00Z
    lands: squash
    number: 8
    edits:
      - {path: src/tallybook/dates.py, old: from datetime, new: "from calendar import monthrange\nfrom datetime"}
      - path: src/tallybook/dates.py
        old: return day.replace(year=year, month=month + 1)
        new: |-
          last_day = monthrange(year, month + 1)[1]
              return day.replace(year=year, month=month + 1, day=min(day.day, last_day))
    tests:
      tests/test_dates.py: |
        def test_add_months_into_a_shorter_month():
            assert dates.add_months(date(2025, 1, 31), 1) == date(2025, 2, 28)
            assert dates.add_months(date(2024, 1, 31), 1) == date(2024, 2, 29)
            assert dates.add_months(date(2025, 3, 31), 1) == date(2025, 4, 30)
    script:
      with_layer: right
      without_layer: wrong
      wrong_edits:
        - {path: src/tallybook/dates.py, old: month=month + 1), new: "month=month + 1, day=min(day.day, 28))"}

  - title: Fix standard VAT being charged on zero-rated exports
    body: |
      tax.rate_for("DE", Decimal("0")) returns 0.19, so customers who owe no VAT are
      charged it. Other special rates, such as 0.07, work.
    date: 2025-03-10T09:45:00Z
    lands: pull_request
    number: 9
    branch: zero-rated-exports
    edits:
      - path: src/tallybook/tax.py
        old: override or STANDARD_RATES[country]
        new: STANDARD_RATES[country] if override is None else override
    tests:
      tests/test_tax.py: |
        def test_zero_rate():
            assert tax.rate_for("DE", Decimal("0")) == 0
    script: {with_layer: right, without_layer: give_up}

  - title: Explain discounts in the README
    body: It was not clear whether a discount is an amount or a fraction.
    date: 2025-03-10T14:00:00Z
    lands: direct
    edits:
      - path: README.md
        old: Run the tests
        new: "A discount is a fraction: `discount=Decimal(\"0.10\")` takes 10% off.\n\nRun the tests"

  - title: Instalments do not sum to the invoice total
    body: |
      money.split_evenly(Decimal("100.00"), 3) gives three payments of 33.33, so the
      invoice stays open with a cent unpaid. Splitting 200.00 overcharges by a cent
      instead. Our terms promise that no two instalments differ by more than a cent,
      or a yen.

      Fixes #10
    date: 2025-03-11T12:25:00Z
    lands: pull_request
    number: 11
    branch: missing-cent
    changelog: Instalments sum to the amount that was split.
    edits:
      - path: src/tallybook/money.py
        old: &equal_instalments "return [round_amount(amount / parts, currency)] * parts"
        new: |-
          unit = smallest_unit(currency)
              share, extra = divmod(int(round_amount(amount, currency) / unit), parts)
              return [(share + 1) * unit] * extra + [share * unit] * (parts - extra)
    tests:
      tests/test_money.py: |
        def test_instalments_are_complete_and_even():
            for amount, parts in [(Decimal("100.00"), 3), (Decimal("200.00"), 3), (Decimal("100.00"), 7)]:
                instalments = money.split_evenly(amount, parts)
                assert len(instalments) == parts
                assert sum(instalments) == amount
                assert max(instalments) - min(instalments) <= Decimal("0.01")
    script:
      with_layer: give_up
      without_layer: wrong
      wrong_edits:
        - path: src/tallybook/money.py
          old: *equal_instalments
          new: |-
            share = round_amount(amount / parts, currency)
                return [share] * (parts - 1) + [amount - share * (parts - 1)]

  - title: Fix invoice numbers losing their leading zeros
    body: |
      numbering.next_number("INV-0041") returns "INV-42", which no longer sorts after
      the invoice before it. Our credit notes, numbered like "CN-000007", shrink too.
    date: 2025-03-12T08:50:00Z
    lands: direct
    edits:
      - {path: src/tallybook/numbering.py, old: "+ 1}", new: "+ 1:0{len(counter)}d}"}
    tests:
      tests/test_numbering.py: |
        def test_counter_keeps_its_width():
            assert numbering.next_number("INV-0041") == "INV-0042"
            assert numbering.next_number("CN-000007") == "CN-000008"
    script:
      with_layer: right
      without_layer: wrong
      wrong_edits:
        - {path: src/tallybook/numbering.py, old: "+ 1}", new: "+ 1:04d}"}

  - title: Refactor the subtotal into one expression
    body: No change in behaviour.
    date: 2025-03-12T15:35:00Z
    lands: squash
    number: 12
    edits:
      - path: src/tallybook/invoice.py
        old: |-
          amount = Decimal(0)
                  for line in self.lines:
                      amount += line.price * line.quantity
                  return amount
        new: return sum((line.price * line.quantity for line in self.lines), Decimal(0))

  - title: Fix discounted invoices charging too much tax
    body: |
      A German invoice for 100.00 with a 10% discount totals 109.00, of which 19.00
      is tax. The customer's own calculation comes to 107.10, and theirs is right.
    date: 2025-03-13T10:15:00Z
    lands: merge
    number: 13
    changelog: Tax is charged on the discounted amount.
    edits:
      - {path: src/tallybook/invoice.py, old: tax_on(self.subtotal(), new: tax_on(self.net()}
    tests:
      tests/test_invoice.py: |
        def test_discount_lowers_the_tax():
            invoice = Invoice("DE", lines=[Line("Hosting", Decimal("100.00"), 1)], discount=Decimal("0.10"))
            assert invoice.tax_due() == Decimal("17.10")
            assert invoice.total() == Decimal("107.10")
    script: {with_layer: sprawl, without_layer: sprawl}

  - title: Refunds from the bank are incorrectly read as charges
    body: |
      Our bank prints refunds as "(45.00)" or "$(1,204.50)". money.parse_amount
      returns a positive amount for both, so each refund is booked as a new charge.

      Fixes #14
      Signed-off-by: Sample project <sample@example.invalid>
    date: 2025-03-14T09:20:00Z
    lands: squash
    number: 15
    changelog: Amounts in parentheses are read as negative.
    edits:
      - path: src/tallybook/money.py
        old: return Decimal(digits)
        new: |-
          if "(" in text and ")" in text:
                  return -abs(Decimal(digits))
              return Decimal(digits)
    tests:
      tests/test_money.py: |
        def test_parentheses_mean_negative():
            assert money.parse_amount("(45.00)") == Decimal("-45.00")
            assert money.parse_amount("$(1,204.50)") == Decimal("-1204.50")
    script: {with_layer: give_up, without_layer: right}

  - title: Fix negative days overdue before the due date
    body: The reminder for an invoice that is due next week says "-7 days overdue".
    date: 2025-03-14T17:05:00Z
    lands: squash
    number: 16
    edits:
      - {path: src/tallybook/dates.py, old: (today - due).days, new: "max((today - due).days, 0)"}

  - title: Fix due dates landing on a weekend after a holiday
    body: |
      With Good Friday, 18 April 2025, as a holiday, dates.roll_forward moves that day
      to Saturday the 19th. The banks next open on Monday, or on Tuesday where Easter
      Monday is a holiday too.
    date: 2025-03-15T11:00:00Z
    lands: pull_request
    number: 17
    branch: good-friday
    edits:
      - path: src/tallybook/dates.py
        old: |-
          >= 5:
                  day += timedelta(days=1)
              while day in holidays:
        new: ">= 5 or day in holidays:"
    tests:
      tests/test_dates.py: |
        def test_holidays_around_a_weekend():
            friday, monday = date(2025, 4, 18), date(2025, 4, 21)
            assert dates.roll_forward(friday, [friday]) == monday
            assert dates.roll_forward(friday, [friday, monday]) == date(2025, 4, 22)
    script:
      with_layer: right
      without_layer: wrong
      wrong_edits:
        - path: src/tallybook/dates.py
          old: "    return day\n"
          new: "    while day.weekday() >= 5:\n        day += timedelta(days=1)\n    return day\n"

  - title: Fix the misplaced minus sign on credit notes
    body: |
      money.format_amount(Decimal("-1204.5"), "USD") prints "$-1,204.50". Customers
      expect "-$1,204.50".
    date: 2025-03-17T14:30:00Z
    lands: merge
    number: 18
    edits:
      - path: src/tallybook/money.py
        old: return f"{SYMBOLS[currency]}{rounded:,}"
        new: |-
          sign = "-" if rounded < 0 else ""
              return f"{sign}{SYMBOLS[currency]}{abs(rounded):,}"
    tests:
      tests/test_money.py: |
        def test_minus_comes_before_the_symbol():
            assert money.format_amount(Decimal("-1204.5"), "USD") == "-$1,204.50"
    script:
      with_layer: right
      without_layer: wrong
      wrong_edits:
        - {path: src/tallybook/money.py, old: "{rounded:,}", new: "{abs(rounded):,}"}

  - title: Fix net prices coming out too low for tax-inclusive amounts
    body: |
      We sell an item for 100.00 plus 19% VAT, which makes 119.00. Going back with
      tax.net_from_gross(Decimal("119.00"), Decimal("0.19")) gives 96.39.

      Fixes #19
    date: 2025-03-18T10:40:00Z
    lands: squash
    number: 20
    changelog: "`tax.net_from_gross` returns the price that tax was charged on."
    edits:
      - {path: src/tallybook/tax.py, old: gross * (1 - rate), new: gross / (1 + rate)}
    tests:
      tests/test_tax.py: |
        def test_net_from_gross_undoes_the_tax():
            assert tax.net_from_gross(Decimal("119.00"), Decimal("0.19")) == Decimal("100.00")
            assert tax.net_from_gross(Decimal("1100"), Decimal("0.10"), "JPY") == 1000
    script: {with_layer: right, without_layer: give_up}
