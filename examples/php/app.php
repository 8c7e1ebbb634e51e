<?php

// A shop in PHP. It announces orders, and sends a receipt when the warehouse, in Go, has shipped one.

declare(strict_types=1);

require __DIR__ . '/Millrace.php';

use Millrace\{Client, Message, Receiver};

$bus = new Client(getenv('MILLRACE_URL') ?: 'http://127.0.0.1:8080', (string) getenv('SHOP_TOKEN'));

switch ($_SERVER['REQUEST_METHOD'] . ' ' . parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH)) {
    case 'POST /orders':
        $order = ['id' => bin2hex(random_bytes(6)), 'item' => (string) ($_POST['item'] ?? 'kettle')];
        $bus->publish('order.placed', $order, key: $order['id'], idempotencyKey: $order['id']);
        header('Content-Type: application/json');
        echo json_encode($order), "\n";
        break;

    case 'POST /bus':
        (new Receiver((string) getenv('SHOP_SECRET')))
            ->on('order.shipped', function (Message $m) use ($bus): void {
                $order = $m->data();
                $bus->invoke('warehouse.receipt.print', $order, idempotencyKey: $order['id'], cause: $m);
            })
            ->serve();
        break;

    case 'GET /up':
        echo "ok\n";
        break;

    default:
        http_response_code(404);
}
