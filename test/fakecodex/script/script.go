// Package script builds the directives that drive the fakecodex program, and
// reads what it leaves behind. That program's comment describes each directive.
package script

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Package is the program's path, for rig.Build and rig.Compile.
const Package = "./test/fakecodex"

// Directives without arguments.
const (
	Hang                 = "!hang"
	Chatter              = "!chatter"
	Freeze               = "!freeze"
	Garbage              = "!garbage"
	UnknownMethod        = "!unknown method"
	UnknownItem          = "!unknown item"
	UnknownField         = "!unknown field"
	UnknownEnum          = "!unknown enum"
	CompletedBeforeReply = "!completed-before-reply"
	NoCompletion         = "!no-completion"
	NoCompletionQuiet    = "!no-completion quiet"
	IgnoreInterrupts     = "!ignore-interrupts"
	IgnoreInterruptsMute = "!ignore-interrupts quiet"
)

// Join makes a prompt of directives and any other lines.
func Join(lines ...string) string { return strings.Join(lines, "\n") }

// Say sends a final answer.
func Say(text string) string { return line("say", text) }

// Comment sends a commentary message.
func Comment(text string) string { return line("comment", text) }

// Flood sends FloodText(n) in n deltas, as fast as the pipe allows.
func Flood(n int) string { return line("flood", n) }

// Paced sends n deltas at a rate; PacedTimes reads them.
func Paced(n, perSecond int) string { return line("paced", n, perSecond) }

// Output runs a command that prints OutputText(bytes).
func Output(bytes int) string { return line("output", bytes) }

// Sleep is silent for a while, and takes steers meanwhile.
func Sleep(d time.Duration) string { return line("sleep", d) }

// Command runs a command that is silent for a while.
func Command(d time.Duration) string { return line("command", d) }

// Effect runs a command that lasts d and leaves Marks in a file.
func Effect(file, tag string, d time.Duration) string { return line("effect", file, tag, d) }

// Approve is Effect, if the client accepts the command.
func Approve(file, tag string, d time.Duration) string { return line("approve", file, tag, d) }

// StartAfter delays turn/started, though turn/start has been answered.
func StartAfter(d time.Duration) string { return line("start-after", d) }

// Exit ends the process.
func Exit(code int, stderr string) string { return line("exit", code, stderr) }

// Line sends a completed command item on a line of that many MiB.
func Line(mib int) string { return line("line", mib) }

// Retry cuts a message short with an error that will be retried.
func Retry(message string) string { return line("retry", message) }

// Fail fails the turn. Info is a codexErrorInfo: a name, or a JSON object.
func Fail(info, message string) string { return line("fail", info, message) }

// An AskOption varies Ask.
type AskOption string

// Requests that name something other than the running turn.
const (
	ForeignThread AskOption = "foreign-thread"
	ForeignTurn   AskOption = "foreign-turn"
)

// AtOnce sends n requests before it waits for any reply.
func AtOnce(n int) AskOption { return AskOption(fmt.Sprint("at-once ", n)) }

// Rounds repeats the asking n times, one after another.
func Rounds(n int) AskOption { return AskOption(fmt.Sprint("rounds ", n)) }

// Ask sends a server request, and answers with what ParseReplies reads.
func Ask(method string, opts ...AskOption) string {
	text := line("ask", method)
	for _, opt := range opts {
		text += " " + string(opt)
	}
	return text
}

// The server requests of Codex's schema, and one that is not in it.
const (
	CommandApproval     = "item/commandExecution/requestApproval"
	FileChangeApproval  = "item/fileChange/requestApproval"
	PermissionsApproval = "item/permissions/requestApproval"
	UserInput           = "item/tool/requestUserInput"
	Elicitation         = "mcpServer/elicitation/request"
	ToolCall            = "item/tool/call"
	TokenRefresh        = "account/chatgptAuthTokens/refresh"
	Attestation         = "attestation/generate"
	LegacyPatchApproval = "applyPatchApproval"
	LegacyExecApproval  = "execCommandApproval"
	UnknownRequest      = "item/future/requestApproval"
)

// ResponseTypes maps each server request of the schema to the definition that
// its result must match.
func ResponseTypes() map[string]string {
	return map[string]string{
		CommandApproval:     "CommandExecutionRequestApprovalResponse",
		FileChangeApproval:  "FileChangeRequestApprovalResponse",
		PermissionsApproval: "PermissionsRequestApprovalResponse",
		UserInput:           "ToolRequestUserInputResponse",
		Elicitation:         "McpServerElicitationRequestResponse",
		ToolCall:            "DynamicToolCallResponse",
		TokenRefresh:        "ChatgptAuthTokensRefreshResponse",
		Attestation:         "AttestationGenerateResponse",
		LegacyPatchApproval: "ApplyPatchApprovalResponse",
		LegacyExecApproval:  "ExecCommandApprovalResponse",
	}
}

func line(verb string, args ...any) string {
	words := []string{"!" + verb}
	for _, arg := range args {
		if text, ok := arg.(string); ok {
			arg = strconv.Quote(text)
		}
		words = append(words, fmt.Sprint(arg))
	}
	return strings.Join(words, " ")
}
