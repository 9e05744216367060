package approval

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/turnbridge/turnbridge/schema"
)

// fit checks that a reply answers this request, and fills in what it implies.
func fit(request *schema.ApprovalRequested, reply schema.Reply) (schema.Reply, error) {
	if reply.Approval != "" && !strings.EqualFold(reply.Approval, request.Approval) {
		return reply, fmt.Errorf("approval: the reply is for %q, not for this request", reply.Approval)
	}
	if request.Kind != schema.KindQuestion {
		if reply.Decision == "" {
			return reply, fmt.Errorf("decision: is missing; answers are for questions, and this is a request of the kind %s", request.Kind)
		}
		reply.Answers = nil
		return reply, nil
	}
	if reply.Decision == "" {
		reply.Decision = schema.Allow
	}
	if !reply.Decision.Allows() {
		reply.Answers = nil
		return reply, nil
	}
	if yes, ok := allowingOption(request.Questions); ok && len(reply.Answers) == 0 {
		reply.Answers = map[string]schema.Answer{request.Questions[0].ID: {yes}}
	}
	for id := range reply.Answers {
		if !slices.ContainsFunc(request.Questions, func(q schema.Question) bool { return q.ID == id }) {
			return reply, fmt.Errorf("answers: there is no question %.64q", id)
		}
	}
	for _, question := range request.Questions {
		if len(reply.Answers[question.ID]) == 0 {
			return reply, fmt.Errorf("answers: the question %q needs one", question.ID)
		}
	}
	return reply, nil
}

var (
	yesWords = []string{"allow", "approve", "accept", "yes"}
	noWords  = []string{"deny", "decline", "reject", "no", "cancel"}
)

// allowingOption finds the yes of a single question whose options are a yes and a no.
func allowingOption(questions []schema.Question) (string, bool) {
	if len(questions) != 1 || len(questions[0].Options) != 2 {
		return "", false
	}
	opensWith := func(option schema.Option, words []string) bool {
		fields := strings.FieldsFunc(strings.ToLower(option.Label), func(r rune) bool { return !unicode.IsLetter(r) })
		return len(fields) > 0 && slices.Contains(words, fields[0])
	}
	for i, option := range questions[0].Options {
		if opensWith(option, yesWords) && opensWith(questions[0].Options[1-i], noWords) {
			return option.Label, true
		}
	}
	return "", false
}

// shareable leaves out the answers to secret questions.
func shareable(request *schema.ApprovalRequested, answers map[string]schema.Answer) map[string]schema.Answer {
	answers = maps.Clone(answers)
	for _, question := range request.Questions {
		if question.Secret {
			delete(answers, question.ID)
		}
	}
	return answers
}

// Action identifies what a request would do, so that allow_session can cover
// its repeats: the same command in the same directory, changes of the same kind
// to the same files, or the same MCP call. It is empty for every other request.
func Action(request *schema.ApprovalRequested) string {
	same := schema.ApprovalRequested{Kind: request.Kind, Permissions: request.Permissions}
	switch {
	case request.Truncated:
		return ""
	case request.Kind == schema.KindCommand:
		same.Command, same.Cwd = request.Command, request.Cwd
	case request.Kind == schema.KindFileChange:
		for _, change := range request.Changes {
			change.Diff = ""
			same.Changes = append(same.Changes, change)
		}
	case request.MCP != nil && request.MCP.Tool != "":
		same.MCP = request.MCP
	default:
		return ""
	}
	body, err := json.Marshal(same)
	if err != nil {
		return ""
	}
	return schema.Digest(body)
}
