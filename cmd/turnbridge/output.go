package main

import (
	"fmt"
	"iter"
	"strings"
	"text/tabwriter"

	"github.com/turnbridge/turnbridge/cmd/turnbridge/view"
	"github.com/turnbridge/turnbridge/schema"
)

// note tells the user something, on standard error.
func (a *app) note(format string, args ...any) {
	view.NewScreen(a.stderr).Say(view.Dim, "· "+format, args...)
}

// report prints a command's answer: the value with --json, else the line.
func (a *app) report(value any, format string, args ...any) error {
	if a.json {
		return view.JSON(a.stdout, value)
	}
	_, err := fmt.Fprintln(a.stdout, view.Line(fmt.Sprintf(format, args...)))
	return err
}

// printAnswer prints a job's final answer, and nothing else.
func (a *app) printAnswer(result *schema.TurnFinished) error {
	if result.Text == "" {
		return nil
	}
	_, err := fmt.Fprintln(a.stdout, strings.TrimSuffix(view.Prose(result.Text), "\n"))
	return err
}

// printList prints items as JSON lines or as a table. With none, it says so on standard error.
func printList[T any](a *app, items []T, none string, header []string, row func(T) []string) error {
	if len(items) == 0 {
		a.note("%s", none)
		return nil
	}
	if a.json {
		for _, item := range items {
			if err := view.JSON(a.stdout, item); err != nil {
				return err
			}
		}
		return nil
	}
	table := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.Join(header, "\t"))
	for _, item := range items {
		cells := row(item)
		for i, cell := range cells {
			if cells[i] = view.Line(cell); cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

func collect[T any](items iter.Seq2[T, error]) (all []T, _ error) {
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}
